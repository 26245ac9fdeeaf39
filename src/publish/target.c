/* What steps have in common: outcomes, and telling our own work from somebody else's. */
#include <limits.h>
#include <string.h>

#include "base/text.h"
#include "publish/run.h"

void step_succeed(struct step *step, const char *stamp, const char *checked)
{
    step->outcome = STEP_DONE;
    step->stamp = stamp && g_strcmp0(stamp, step->from->stamp) != 0 ? g_strdup(stamp) : NULL;
    step->checked = g_strdup(checked);
}

void step_succeed_as(struct step *step, const struct store_item *found, enum tick tick,
                     const char *checked)
{
    bool kept = g_str_equal(stamp_of_kept(step->from->stamp).text, found->stamp.text);
    g_autofree char *stamp = kept ? NULL : stamp_to_keep(found, tick);
    step_succeed(step, stamp, checked);
}

void step_lose(struct step *step)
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

/* A listing from before an earlier attempt says nothing about that attempt. */
struct error *step_look(const struct attempt *attempt, const char *path, struct store_item *item)
{
    return attempt->retried ? store_look(attempt->run->store, path, item)
                            : lookout_look(attempt->run->lookout, path, item);
}

struct error *step_recognise(const struct attempt *attempt, struct place *place, const char *path,
                             const struct store_item *found)
{
    struct store *store = attempt->run->store;
    struct store_item now;
    if (!only_stamp_differs(place, found) && !stamp_may_hide_change(store, place, found))
        return NULL;
    TRY(content_recognise(attempt->run->publisher->content, place, path, found));
    if (!place_matches(place, found))
        return NULL;
    /* The download took its time. */
    TRY(store_look(store, path, &now));
    return store_same_file(&now, found)
               ? NULL
               : error_new(ERROR_RETRYABLE, "%s changed while it was checked", path);
}

bool place_matches(const struct place *place, const struct store_item *item)
{
    if (!place)
        return false;
    struct store_item expected = item_of_place(place);
    return place->kind == PLACE_DIRECTORY ? item->type == STORE_DIRECTORY
                                          : store_same_file(&expected, item);
}

/* Leaves the hash empty for a file that was found on the store, never read, and is gone. */
static struct error *hash_of_source(const struct attempt *attempt, struct sha256 *hash)
{
    struct journal *journal = attempt->run->publisher->journal;
    const struct step *step = attempt->step;
    struct version version;
    struct store_item source = {.type = STORE_NOTHING};
    journal_enter(journal);
    version_get(journal, step->from->version, &version);
    TRY(journal_leave(journal, NULL));
    *hash = version.sha256;
    if (!*hash->hex && step->op == STEP_COPY)
        TRY(store_look(attempt->run->store, step->from->path, &source));
    return place_matches(step->from, &source)
               ? hash_on_store(attempt->run->store, step->from->path, hash)
               : NULL;
}

struct error *accept_if_ours(const struct attempt *attempt, const char *path,
                             const struct store_item *found)
{
    struct step *step = attempt->step;
    if (found->type != STORE_FILE || found->size != step->from->size)
        return NULL;
    enum tick tick = stamp_tick(attempt->run->store, found);
    bool like_source =
        step->from->kind == PLACE_FILE && step->from->stamp && place_matches(step->from, found);
    bool like_old = place_matches(step->replaces, found);
    if (like_source && !like_old) {
        step_succeed_as(step, found, tick, "size");
        return NULL;
    }
    struct sha256 expected, actual;
    TRY(hash_of_source(attempt, &expected));
    if (!*expected.hex) {
        /* Nothing is left to compare. An earlier attempt at this commit may have set its time. */
        bool time_was_set = !attempt->first && stamp_stands_for(found, step->mtime);
        if (like_source || (!like_old && (step->op != STEP_KEEP || time_was_set)))
            step_succeed_as(step, found, tick, "size");
        return NULL;
    }
    TRY(hash_on_store(attempt->run->store, path, &actual));
    if (g_str_equal(expected.hex, actual.hex))
        step_succeed_as(step, found, tick, "readback");
    return NULL;
}

static bool goes_out_of_sight(const struct step *step)
{
    return step->op == STEP_MOVE && step->from->kind == PLACE_FILE &&
           path_within(step->to, STORE_META) && !path_within(step->from->path, STORE_META);
}

struct error *lose_if_taken_along(const struct attempt *attempt, const struct store_item *found)
{
    struct step *step = attempt->step;
    if (!goes_out_of_sight(step) || found->type == STORE_NOTHING)
        return NULL;
    TRY(step_recognise(attempt, step->from, step->to, found));
    if (place_matches(step->from, found))
        return NULL;
    TRY(keep_as_conflict(attempt->run, step->to, step->from->path, found));
    step_lose(step);
    return NULL;
}

struct error *judge_by_target(const struct attempt *attempt)
{
    struct step *step = attempt->step;
    struct store_item found;
    TRY(store_look(attempt->run->store, step->to, &found));
    TRY(lose_if_taken_along(attempt, &found));
    if (step->outcome != STEP_PENDING)
        return NULL;
    if (step->from->kind != PLACE_DIRECTORY)
        TRY(accept_if_ours(attempt, step->to, &found));
    else if (found.type == STORE_DIRECTORY)
        step_succeed(step, NULL, NULL);
    if (step->outcome != STEP_PENDING)
        return NULL;
    TRY(confirm_still_there(attempt->run->publisher, false));
    /* The store's disk may have been away, and come back just before that check. */
    if (found.type == STORE_NOTHING && step->op == STEP_MOVE) {
        struct store_item source;
        TRY(store_look(attempt->run->store, step->from->path, &source));
        TRY(store_look(attempt->run->store, step->to, &found));
        if (place_matches(step->from, &source) || found.type != STORE_NOTHING)
            return error_new(ERROR_RETRYABLE, "%s was out of sight", step->from->path);
        /* A move to the attic is a deletion, and is reported like one. */
        if (source.type == STORE_FILE && step->from->ino && goes_out_of_sight(step) &&
            path_within(step->to, ATTIC))
            report_conflict(attempt->run, step->from->path,
                            "it was deleted here, but changed on the store, so it stays");
    }
    step_lose(step);
    return NULL;
}

void report_conflict(const struct run *run, const char *path, const char *what)
{
    struct publisher *publisher = run->publisher;
    journal_enter(publisher->journal);
    event_notice(publisher->journal, "conflict", path, "%s", what);
    publisher->saw_conflict = publisher->replan = true; /* a sync then publishes the notice too */
    log_error(LOG_WARNING, journal_leave(publisher->journal, NULL));
}

static char *conflict_name(const char *path, unsigned count)
{
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autofree char *time = g_date_time_format(now, "%Y%m%dT%H%M%SZ");
    const char *name = path_name(path), *end = name + strnlen(name, NAME_MAX - 32);
    while (end > name && (*end & 0xc0) == 0x80)
        end--;
    return g_strdup_printf("%.*s.conflict-%s%s%.0u", (int)(end - path), path, time,
                           count ? "-" : "", count);
}

struct error *rename_to_free_name(struct store *store, const char *from, const char *to)
{
    return (store->ops->rename_new ?: store->ops->rename)(store, from, to);
}

struct error *keep_as_conflict(const struct run *run, const char *key, const char *path,
                               const struct store_item *found)
{
    struct store *store = run->store;
    g_autofree char *name = NULL;
    struct store_item item = {.type = STORE_FILE};
    TRY(confirm_still_there(run->publisher, false));
    for (unsigned count = 0; item.type != STORE_NOTHING; count++) {
        if (count == 1000)
            return error_new(ERROR_NO_FREE_NAME, "the store has no free name for a conflict");
        g_free(name);
        name = conflict_name(path, count);
        TRY(store_look(store, name, &item));
    }
    if (store_has(store, STORE_DIRECTORIES)) {
        TRY((found->type == STORE_FILE ? rename_to_free_name : store->ops->rename)(store, key,
                                                                                   name));
    } else {
        struct store_range whole = {key, found->stamp, 0, found->size};
        TRY(store->ops->copy(store, &whole, name, NULL, &item));
        TRY(check_copy(run->publisher, &whole, "", name, &(bool){false}));
    }
    g_autofree char *what =
        g_strdup_printf("it was also written on the store; that content is kept as /%s", name);
    report_conflict(run, path, what);
    return NULL;
}

struct error *save_conflict(const struct attempt *attempt, const struct store_item *found)
{
    return keep_as_conflict(attempt->run, attempt->step->to, attempt->step->to, found);
}

/* The directories may be missing because the whole volume is, and then nothing may be written. */
struct error *make_missing_path(const struct run *run, const char *path)
{
    TRY(confirm_still_there(run->publisher, false));
    return modes_make_path(run->modes, path);
}
