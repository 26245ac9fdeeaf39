#include "publish/steps/targets.h"

#include <inttypes.h>

#include "base/scope.h"
#include "publish/multipart.h"
#include "publish/steps/copies.h"
#include "remote/trash.h"

void step_succeed(struct step *step, const char *stamp, const char *checked)
{
    step->outcome = STEP_DONE;
    step->stamp = stamp && g_strcmp0(stamp, step->from->stamp) != 0 ? g_strdup(stamp) : NULL;
    step->checked = g_strdup(checked);
}

void step_succeed_as(struct step *step, const struct store_item *found, enum tick tick,
                     const char *checked)
{
    bool kept = g_str_equal(stamp_of_text(step->from->stamp).text, found->stamp.text);
    g_autofree char *stamp = kept ? NULL : stamp_to_text(found, tick);
    step_succeed(step, stamp, checked);
}

static void step_lose(struct step *step)
{
    step->outcome = STEP_LOST;
    step->cause = g_strdup_printf("%s has vanished or changed on the store", step->from->path);
}

void step_park(struct step *step, struct error *cause)
{
    step->outcome = STEP_PARKED;
    step->cause = g_strdup(cause->message);
    step->errnum = error_errno(cause);
    error_free(cause);
}

void step_reset(struct step *step)
{
    step->outcome = STEP_PENDING;
    step->errnum = 0;
    g_clear_pointer(&step->stamp, g_free);
    g_clear_pointer(&step->checked, g_free);
    g_clear_pointer(&step->cause, g_free);
}

/* A listing from before an earlier attempt says nothing about that attempt. */
struct error *targets_look(const struct attempt *attempt, const char *path, struct store_item *item)
{
    return attempt->retried ? store_look(attempt->parts->store, path, item)
                            : listing_cache_look(attempt->execution->listings, path, item);
}

struct error *targets_check_source(const struct attempt *attempt, bool *intact)
{
    struct place *source = attempt->step->from;
    struct store_item found;
    TRY(place_look(attempt->parts, source, source->path, &found));
    *intact = place_matches(source, &found);
    return NULL;
}

char *targets_slot(const struct attempt *attempt)
{
    const struct step *step = attempt->step;
    const char *path = step->to ?: step->from->path;
    g_autofree char *name =
        g_strdup_printf("%" PRId64 "-%s-%.32s", attempt->execution->commit, step_op_names[step->op],
                        sha256_of(path, strlen(path)).hex);
    return trash_slot(attempt->parts->remote->trash, name);
}

/* Leaves the hash empty for a file that was found on the store, never read, and is gone. */
static struct error *hash_of_source(const struct publish_parts *parts, const struct step *step,
                                    struct sha256 *hash)
{
    struct version version;
    struct store_item source = {.type = STORE_NOTHING};
    TRY(version_load(parts->journal, step->from->version, &version));
    *hash = version.sha256;
    if (!*hash->hex && step->op == STEP_COPY)
        TRY(store_look(parts->store, step->from->path, &source));
    return place_matches(step->from, &source) ? hash_on_store(parts->store, step->from->path, hash)
                                              : NULL;
}

struct error *targets_accept_if_ours(const struct attempt *attempt, const char *path,
                                     const struct store_item *found)
{
    struct step *step = attempt->step;
    if (found->type != STORE_FILE || found->size != step->from->size)
        return NULL;
    enum tick tick = stamp_tick(attempt->parts->store, found);
    bool like_source =
        step->from->kind == PLACE_FILE && step->from->stamp && place_matches(step->from, found);
    bool like_old = place_matches(step->replaces, found);
    if (like_source && !like_old) {
        step_succeed_as(step, found, tick, "size");
        return NULL;
    }
    struct sha256 expected, actual;
    TRY(hash_of_source(attempt->parts, step, &expected));
    if (!*expected.hex) {
        /* Nothing is left to compare. An earlier attempt at this commit may have set its time. */
        bool time_was_set = !attempt->first && stamp_stands_for(found, step->mtime);
        if (like_source || (!like_old && (step->op != STEP_RELABEL || time_was_set)))
            step_succeed_as(step, found, tick, "size");
        return NULL;
    }
    TRY(hash_on_store(attempt->parts->store, path, &actual));
    if (g_str_equal(expected.hex, actual.hex))
        step_succeed_as(step, found, tick, "readback");
    return NULL;
}

static bool goes_out_of_sight(const struct step *step)
{
    return step->op == STEP_MOVE && step->from->kind == PLACE_FILE && path_is_hidden(step->to) &&
           !path_is_hidden(step->from->path);
}

struct error *targets_lose_if_taken_along(const struct attempt *attempt,
                                          const struct store_item *found)
{
    struct step *step = attempt->step;
    if (!goes_out_of_sight(step) || found->type == STORE_NOTHING)
        return NULL;
    TRY(place_recognise(attempt->parts, step->from, step->to, found));
    if (place_matches(step->from, found))
        return NULL;
    TRY(conflict_keep(attempt->parts, step->to, step->from->path, found));
    step_lose(step);
    return NULL;
}

struct error *targets_judge(const struct attempt *attempt)
{
    struct step *step = attempt->step;
    struct store_item found;
    TRY(store_look(attempt->parts->store, step->to, &found));
    TRY(targets_lose_if_taken_along(attempt, &found));
    if (step->outcome != STEP_PENDING)
        return NULL;
    if (step->from->kind != PLACE_DIRECTORY)
        TRY(targets_accept_if_ours(attempt, step->to, &found));
    else if (found.type == STORE_DIRECTORY)
        step_succeed(step, NULL, NULL);
    if (step->outcome != STEP_PENDING)
        return NULL;
    TRY(remote_confirm_for_step(attempt->parts->remote, false));
    /* The store's disk may have been away, and come back just before that check. */
    if (found.type == STORE_NOTHING && step->op == STEP_MOVE) {
        struct store_item source;
        TRY(store_look(attempt->parts->store, step->from->path, &source));
        TRY(store_look(attempt->parts->store, step->to, &found));
        if (place_matches(step->from, &source) || found.type != STORE_NOTHING)
            return error_new(ERROR_RETRYABLE, "%s was out of sight", step->from->path);
        /* A move to the attic is a deletion, and is reported like one. */
        if (source.type == STORE_FILE && step->from->ino && goes_out_of_sight(step) &&
            path_within(step->to, ATTIC))
            conflict_report(attempt->parts, step->from->path,
                            "it was deleted here, but changed on the store, so it stays");
    }
    step_lose(step);
    return NULL;
}

struct error *targets_check_delete(const struct attempt *attempt)
{
    struct place *place = attempt->step->from;
    struct store_item found;
    bool needed =
        place->kind == PLACE_DIRECTORY ||
        (place->kind == PLACE_FILE && path_is_hidden(place->path) && path_depth(place->path) == 3);
    if (place->kind == PLACE_UPLOAD)
        TRY(multipart_abort(attempt->parts, place));
    if (place->kind == PLACE_FILE && !needed) {
        TRY(targets_look(attempt, place->path, &found));
        /* A server may hide a name from its listings, as nginx does with a dot first. */
        if (found.type == STORE_NOTHING && store_has(attempt->parts->store, STORE_DIRECTORIES))
            TRY(store_look(attempt->parts->store, place->path, &found));
        TRY(place_recognise(attempt->parts, place, place->path, &found));
        needed = place_matches(place, &found);
        if (needed && attempt->execution->ends_move)
            TRY(copies_await(attempt->parts, attempt->step));
        if (!needed && found.type == STORE_FILE)
            conflict_report(attempt->parts, place->path,
                            "it was deleted or moved here, but changed on the store, so it stays");
    }
    if (!needed)
        step_succeed(attempt->step, NULL, NULL);
    return NULL;
}
