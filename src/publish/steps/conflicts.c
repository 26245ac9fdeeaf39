#include "publish/steps/conflicts.h"

#include "base/log.h"
#include "journal/notices.h"
#include "publish/checks.h"
#include "publish/steps/conflict_copies.h"
#include "remote/trash.h"

/* The bytes are safe by now, and the step could not report them a second time. So a journal that
 * fails leaves the notice in the log. */
void conflict_report(const struct publish_parts *parts, const char *path, const char *what)
{
    struct journal *journal = parts->journal;
    journal_enter(journal);
    notice_add(journal, "conflict", 0, path, "%s", what);
    log_error(LOG_WARNING, error_wrap(journal_leave(journal, NULL), "/%s: %s", path, what));
    parts->progress->followups |=
        FOLLOWUP_RELIST | FOLLOWUP_COMMIT; /* a sync publishes the notice too */
}

struct error *conflict_keep(const struct publish_parts *parts, const char *key, const char *path,
                            const struct store_item *found)
{
    struct store *store = parts->store;
    g_autofree char *name = NULL;
    struct store_item item = {.type = STORE_FILE};
    TRY(remote_confirm_for_step(parts->remote, false));
    for (unsigned count = 0; item.type != STORE_NOTHING; count++) {
        if (count == 1000)
            return error_new(ERROR_NO_FREE_NAME, "the store has no free name for a conflict");
        g_free(name);
        name = place_conflict_path(path, count);
        TRY(store_look(store, name, &item));
    }
    if (store_has(store, STORE_DIRECTORIES)) {
        TRY((found->type == STORE_FILE ? rename_to_free_name : store->ops->rename)(store, key,
                                                                                   name));
    } else {
        struct store_range whole = {key, found->stamp, 0, found->size};
        TRY(store->ops->copy(store, &whole, name, NULL, &item));
        TRY(check_copy(parts, &whole, "", name, &(bool){false}));
    }
    g_autofree char *what = g_strdup_printf(CONFLICT_NOTICE, name);
    conflict_report(parts, path, what);
    if (!store_has(store, STORE_DIRECTORIES))
        log_error(LOG_WARNING, conflict_copy_remember(parts, key, found, name, &item));
    return NULL;
}

static struct error *keep_in_stage(const struct publish_parts *parts, const char *slot,
                                   const char *path)
{
    g_autofree char *key = trash_new_kept_key();
    struct error *error = parts->store->ops->rename(parts->store, slot, key);
    if (error)
        return error_wrap(error_reclassify(error_ignore(error, ERROR_ABSENT), ERROR_RETRYABLE),
                          "keep what was written to /%s on the store", path);
    g_autofree char *what = g_strdup_printf(
        "it may have been written on the store too, so its old content is kept there as %s", key);
    conflict_report(parts, path, what);
    return NULL;
}

/* Makes a place match what lies at `key` if that is its content. */
static struct error *examine(const struct publish_parts *parts, const char *key,
                             struct place *expected, struct store_item *found)
{
    TRY(store_look(parts->store, key, found));
    return content_recognise(parts->content, expected, key, found);
}

/* What cannot be deleted now is left to the next sweep. */
static void destroy(const struct publish_parts *parts, const char *slot)
{
    AUTO_ERROR *error = parts->store->ops->remove(parts->store, slot);
    if (error)
        parts->progress->followups |= FOLLOWUP_SWEEP;
}

struct error *displaced_settle(const struct publish_parts *parts, const char *slot,
                               struct place *expected)
{
    struct store_item found;
    if (path_is_hidden(expected->path))
        return NULL;
    AUTO_ERROR *error = examine(parts, slot, expected, &found);
    if (error_is(error, ERROR_PERMANENT)) { /* one refusal is too little to bother the user */
        error_free(error);
        error = examine(parts, slot, expected, &found);
    }
    if (!error && found.type == STORE_NOTHING)
        return NULL;
    if (!error && place_matches(expected, &found)) {
        destroy(parts, slot);
        return NULL;
    }
    error = error ?: conflict_keep(parts, slot, expected->path, &found);
    if (!error || error_is(error, ERROR_RETRYABLE))
        return g_steal_pointer(&error);
    return keep_in_stage(parts, slot, expected->path);
}

/* The store may refuse the rename alone: for want of room, or across its own mounts. */
static struct error *delete_directly(const struct publish_parts *parts, struct place *expected)
{
    struct store_item found;
    if (!path_is_hidden(expected->path)) {
        TRY(examine(parts, expected->path, expected, &found));
        if (!place_matches(expected, &found))
            return NULL;
    }
    return parts->store->ops->remove(parts->store, expected->path);
}

struct error *displaced_delete(const struct publish_parts *parts, const char *slot,
                               struct place *expected)
{
    if (!trash_is_open(parts->remote->trash))
        return delete_directly(parts, expected);
    AUTO_ERROR *error = trash_move(parts->remote->trash, expected->path, slot);
    if (error && !error_is(error, ERROR_RETRYABLE))
        return delete_directly(parts, expected);
    if (error) {
        parts->progress->followups |= FOLLOWUP_SWEEP;
        return g_steal_pointer(&error);
    }
    if (!path_is_hidden(expected->path))
        return displaced_settle(parts, slot, expected);
    destroy(parts, slot);
    return NULL;
}
