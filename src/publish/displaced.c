/* Looks at a file after it has lost its name, and before it is destroyed. Until then an outside
 * writer could still change it. */
#include <inttypes.h>

#include "publish/fencing.h"
#include "publish/run.h"

/* The name follows from the record, so whoever finishes the commit finds the file again. */
char *displaced_slot(const struct attempt *attempt)
{
    const struct step *step = attempt->step;
    const char *path = step->to ?: step->from->path;
    g_autofree char *name =
        g_strdup_printf("%" PRId64 "-%s-%.32s", attempt->run->record->head.number,
                        step_op_names[step->op], sha256_of(path, strlen(path)).hex);
    return trash_slot(attempt->run->publisher, name);
}

/* A sweep empties the trash, but leaves such a name in staging alone. */
static struct error *keep_in_stage(const struct run *run, const char *slot, const char *path)
{
    g_autofree char *name = random_name(), *key = g_strconcat(STORE_STAGE "/kept-", name, NULL);
    struct error *error = run->store->ops->rename(run->store, slot, key);
    if (error_is(error, ERROR_ABSENT))
        return error_ignore(error, ERROR_ABSENT);
    if (error) {
        error_reclassify(error, ERROR_RETRYABLE);
        return error_wrap(error, "keep what was written to /%s on the store", path);
    }
    g_autofree char *what = g_strdup_printf(
        "it may have been written on the store too, so its old content is kept there as %s", key);
    report_conflict(run, path, what);
    return NULL;
}

/* Makes a place match what lies at `key` if that is its content. */
static struct error *examine(const struct run *run, const char *key, struct place *expected,
                             struct store_item *found)
{
    TRY(store_look(run->store, key, found));
    return content_recognise(run->publisher->content, expected, key, found);
}

/* What cannot be deleted now is left to the next sweep. */
static void destroy(const struct run *run, const char *slot)
{
    AUTO_ERROR *error = run->store->ops->remove(run->store, slot);
    if (error)
        run->publisher->sweep_due = 0;
}

struct error *displaced_settle(const struct run *run, const char *slot, struct place *expected)
{
    struct store_item found;
    if (path_within(expected->path, STORE_META))
        return NULL;
    AUTO_ERROR *error = examine(run, slot, expected, &found);
    if (error_is(error, ERROR_PERMANENT)) { /* one refusal is too little to bother the user */
        error_free(error);
        error = examine(run, slot, expected, &found);
    }
    if (!error && found.type == STORE_NOTHING)
        return NULL;
    if (!error && place_matches(expected, &found)) {
        destroy(run, slot);
        return NULL;
    }
    error = error ?: keep_as_conflict(run, slot, expected->path, &found);
    if (!error || error_is(error, ERROR_RETRYABLE))
        return g_steal_pointer(&error);
    return keep_in_stage(run, slot, expected->path);
}

/* The store may refuse the rename alone: for want of room, or across its own mounts. */
static struct error *delete_directly(const struct run *run, struct place *expected)
{
    struct store_item found;
    if (!path_within(expected->path, STORE_META)) {
        TRY(examine(run, expected->path, expected, &found));
        if (!place_matches(expected, &found))
            return NULL;
    }
    return run->store->ops->remove(run->store, expected->path);
}

struct error *displaced_delete(const struct run *run, const char *slot, struct place *expected)
{
    if (!run->publisher->has_trash)
        return delete_directly(run, expected);
    AUTO_ERROR *error = trash_move(run->publisher, expected->path, slot);
    if (error && !error_is(error, ERROR_RETRYABLE))
        return delete_directly(run, expected);
    if (error) {
        run->publisher->sweep_due = 0;
        return g_steal_pointer(&error);
    }
    if (!path_within(expected->path, STORE_META))
        return displaced_settle(run, slot, expected);
    destroy(run, slot);
    return NULL;
}
