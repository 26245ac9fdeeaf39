#include "publish/expiry.h"

#include "base/scope.h"
#include "journal/attic.h"
#include "journal/doomed.h"
#include "journal/queue.h"
#include "journal/record.h"
#include "journal/references.h"
#include "journal/rescues.h"
#include "journal/snapshots.h"
#include "publish/full_store.h"

#define CUT_PATIENCE (3 * SECOND)

static void end_rescues(struct journal *journal, int64_t limit)
{
    g_autoptr(GArray) rescues = rescues_of(journal, 0);
    for (unsigned i = 0; i < rescues->len; i++)
        rescues_end(journal, g_array_index(rescues, struct rescue, i).version, limit);
}

static bool is_kept_beyond(struct journal *journal, int64_t version, int64_t limit)
{
    g_autoptr(GPtrArray) places = places_of_version(journal, version);
    FOR_EACH(struct place, place, places)
        if (attic_until(place) > limit)
            return true;
    return false;
}

/* A snapshot is taken only at its cut, and would then want what has been given up. */
static bool awaits_snapshot(struct journal *journal)
{
    g_autoptr(GArray) events = snapshots_standing(journal);
    int64_t recorded = record_last_event(journal, RECORD_STORED);
    for (unsigned i = 0; i < events->len; i++)
        if (g_array_index(events, int64_t, i) > recorded)
            return true;
    return false;
}

/* The cuts in the queue can do without a file that has been deleted since. */
static bool is_needed(struct journal *journal, const struct place *place)
{
    bool is_deleted = !node_get(journal, place->ino, &(struct node){0});
    return version_is_needed_without(journal, place->version, is_deleted ? place->ino : 0);
}

/* Has the lock unless it fails. A cut that is under way may need what has been deleted since, and
 * on a full store it soon ends. */
static struct error *enter_between_cuts(struct journal *journal)
{
    for (int64_t deadline = clock_steady() + CUT_PATIENCE;; clock_sleep(10 * MILLISECOND)) {
        journal_enter(journal);
        if (queue_holds_back_deletions(journal) || awaits_snapshot(journal))
            queue_merge_all(journal);
        if (!references_exist(journal, REFERENCE_CUT) || clock_steady() > deadline)
            return NULL;
        TRY(journal_leave(journal, NULL));
    }
}

struct error *expire_early(const struct publish_parts *parts, int64_t within, bool dry_run,
                           GPtrArray *paths)
{
    struct journal *journal = parts->journal;
    int64_t limit = clock_wall() / SECOND + within / SECOND + 1;
    TRY(await_deleted_inodes(parts) ?: enter_between_cuts(journal));
    if (!dry_run)
        end_rescues(journal, limit);
    g_autoptr(GPtrArray) places = places_in(journal, ATTIC);
    if (within >= parts->options->keep)
        g_ptr_array_extend_and_steal(places, places_left_behind(journal));
    FOR_EACH(struct place, place, places) {
        if (is_needed(journal, place) || is_kept_beyond(journal, place->version, limit))
            continue;
        g_ptr_array_add(paths, g_strdup(place->path));
        if (!dry_run)
            doom_version(journal, place->version, DOOM_GIVEN_UP);
    }
    return journal_leave(journal, NULL) ?: content_flush(parts->content);
}
