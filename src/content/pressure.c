#include "content/pressure.h"

#include "base/log.h"
#include "base/pool.h"
#include "base/scope.h"
#include "base/text.h"
#include "content/cache.h"
#include "content/draft.h"
#include "content/layout.h"
#include "journal/backlog.h"
#include "journal/clones.h"
#include "journal/reserve.h"

/* A full disk is seldom ours to mend, so it gets less time than a full cache. */
#define PATIENCE_WITH_DISK (3 * SECOND)
/* After so long without progress, even the smallest draft spills. */
#define DESPERATE_AFTER SECOND
/* From then on the bytes that spills send are no progress, and a wait for room can end. */
#define MOST_FAILED_SPILLS 3
/* The store gets zeros for holes. So many of them are worth one byte of room. */
#define HOLES_FOR_A_BYTE 1024

struct pressure {
    struct pool *spillers;
    atomic_uint running, failed; /* spills; the second since one has succeeded */
    atomic_llong failed_at;
};

struct pressure *pressure_new(const struct store *store)
{
    return NEW(struct pressure, .spillers = pool_new(MAX(store->connections / 2, 1)));
}

void pressure_free(struct pressure *pressure)
{
    pool_free(pressure->spillers);
    g_free(pressure);
}

/* Open files. */

struct spills {
    struct pressure *pressure;
    GPtrArray *drafts;
    atomic_bool any_moved;
};

static struct error *run_spill(void *context, size_t index)
{
    struct spills *spills = context;
    struct pressure *pressure = spills->pressure;
    pressure->running++;
    struct error *error = draft_spill(spills->drafts->pdata[index]);
    if (error) {
        pressure->failed_at = clock_steady();
        pressure->failed++;
    } else {
        pressure->failed = 0;
        spills->any_moved = true;
    }
    pressure->running--;
    log_error(error_is(error, ERROR_DAMAGED) ? LOG_WARNING : LOG_INFO, error);
    return NULL;
}

/* Sealed content leaves by being published, so only large drafts spill. But where drafts hold much
 * of the room, no commit will make any, and the largest go however small they are. Many go at once,
 * so that a writer does not wait for the store at each write. */
static bool spill_drafts(struct content *content, bool desperate)
{
    if (!remote_holds_claim(content->remote))
        return false;
    int64_t held = room_used(content->room, ROOM_SPOOL) + room_used(content->room, ROOM_JOURNAL);
    held = MIN(held, content->options.cache_size);
    struct draft_bytes open = drafts_bytes(content->drafts);
    int64_t at_least = desperate ? 1 : open.total >= held / 3 ? open.largest / 8 : held / 8;
    g_autoptr(GPtrArray) drafts = drafts_begin_spills(content->drafts, MAX(at_least, 1), held / 4);
    struct spills spills = {content->pressure, drafts, false};
    log_error(LOG_INFO, pool_for(content->pressure->spillers, drafts->len, run_spill, &spills));
    return spills.any_moved;
}

/* Waiting. */

static int64_t last_true_progress(const struct content *content)
{
    const struct pressure *pressure = content->pressure;
    int64_t progress = content_last_progress(content);
    bool may_be_in_vain = pressure->running > 0 || progress <= pressure->failed_at;
    return pressure->failed >= MOST_FAILED_SPILLS && may_be_in_vain ? 0 : progress;
}

static struct error *no_room(const struct content *content, enum room_answer answer)
{
    g_autofree char *limit = text_size(content->options.cache_size);
    if (answer == ROOM_DISK_FULL)
        return error_new(ERROR_SPOOL_FULL, "the disk of %s is full: free some space there",
                         journal_directory(content->journal));
    return error_new(ERROR_SPOOL_FULL,
                     "unpublished content fills cache_size (%s) and the store takes none: see "
                     "stagefs status",
                     limit);
}

/* Returns when it is worth looking for room again. */
static struct error *press(struct content *content, enum room_answer answer,
                           struct patience *patience)
{
    blocking_begins();
    patience->limit =
        MIN(content->options.patience, answer == ROOM_DISK_FULL ? PATIENCE_WITH_DISK : NEVER);
    patience->progress = MAX(patience->progress, last_true_progress(content));
    content_press(content);
    if (spill_drafts(content, clock_steady() - patience->progress > DESPERATE_AFTER))
        return NULL;
    struct error *error = patience_check(patience);
    if (error)
        return error_is(error, ERROR_INTERRUPTED) ? error
                                                  : error_first(no_room(content, answer), error);
    room_await(content->room, patience_next_check());
    return NULL;
}

struct error *content_write(struct content *content, struct draft *draft, const void *data,
                            size_t size, int64_t offset)
{
    struct patience patience = {0};
    enum room_answer answer;
    while ((answer = cache_make_room(content->cache, ROOM_SPOOL, (int64_t)size, true))) {
        patience.progress = patience.progress ?: clock_steady();
        TRY(press(content, answer, &patience));
    }
    struct error *error = draft_write(draft, data, size, offset);
    if (error)
        room_count(content->room, ROOM_SPOOL, -(int64_t)size);
    return error;
}

/* The journal's reserve. */

struct error *pressure_renew_reserve(struct content *content, bool *whole)
{
    do {
        journal_enter_briefly(content->journal);
        *whole = reserve_is_whole(content->journal);
        TRY(journal_leave(content->journal, NULL));
    } while (!*whole && cache_evict(content->cache, MIB));
    return NULL;
}

static struct error *await_reserve(struct content *content, struct patience patience)
{
    for (bool whole;;) {
        TRY(pressure_renew_reserve(content, &whole));
        if (whole)
            return NULL;
        TRY(press(content, ROOM_DISK_FULL, &patience));
    }
}

/* It waits only for a publisher that is at work or about to be, so that a program which goes on
 * after the error is not held up at each of its files. */
struct error *content_admit_change(struct content *content)
{
    struct journal *journal = content->journal;
    if (reserve_is_whole(journal))
        return NULL;
    bool commit_is_coming = dirty_any(journal) && remote_holds_claim(content->remote);
    struct patience patience = {.progress = commit_is_coming ? clock_steady() : 0};
    struct error *error = journal_leave(journal, NULL) ?: await_reserve(content, patience);
    journal_enter_briefly(journal);
    return error;
}

struct error *content_check_reserve(struct content *content)
{
    return reserve_is_whole(content->journal) ? NULL : no_room(content, ROOM_DISK_FULL);
}

/* Content without a name. */

static bool is_worth_evacuating(struct content *content, const struct place *place)
{
    g_autoptr(GArray) layout = content_resolve(content, place->version, 0, place->size);
    int64_t local = 0, holes = place->size;
    for (unsigned i = 0; layout && i < layout->len; i++) {
        const struct extent *extent = layout_at(layout, i);
        struct version source;
        if (!version_get(content->journal, extent->source, &source))
            continue;
        holes -= extent->size;
        local += source.home == HOME_STORE ? 0 : extent->size;
    }
    return local > holes / HOLES_FOR_A_BYTE;
}

GPtrArray *content_evacuees(struct content *content)
{
    GPtrArray *evacuees = nameless_local_content(content->journal);
    for (unsigned i = evacuees->len; i-- > 0;)
        if (!is_worth_evacuating(content, evacuees->pdata[i]))
            g_ptr_array_remove_index_fast(evacuees, i);
    return evacuees;
}
