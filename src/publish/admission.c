#include "publish/admission.h"

#include "base/log.h"
#include "base/scope.h"
#include "journal/backlog.h"
#include "publish/commit.h"
#include "publish/full_store.h"
#include "publish/modes/pass.h"
#include "publish/modes/unclosed.h"
#include "remote/commit_state.h"
#include "remote/doubts.h"
#include "remote/records.h"
#include "remote/trash.h"
#include "store/clock.h"
#include "store/stamp.h"
#include "tree/spelling.h"

#define MOST_ROUNDS 20
#define STAMPS_MARKED "stamps_marked"

/* A full store must still mount, so that files can be deleted from it. */
struct error *admission_probe(const struct publish_parts *parts, bool *probed)
{
    if (*probed)
        return store_clock_refresh(parts->store);
    struct error *error = store_probe(parts->store);
    if (error)
        return error_ignore(error, ERROR_STORE_FULL);
    journal_enter(parts->journal);
    spelling_learn(parts->journal, parts->store);
    TRY(journal_leave(parts->journal, NULL));
    *probed = true;
    return NULL;
}

/* Needs the journal's lock. History has this machine's times, and stamps have the store's. */
static void mark_stamps(struct journal *journal, struct store *store)
{
    int64_t behind = clock_wall() - store_clock_now(store).earliest;
    g_autoptr(GPtrArray) places =
        places_stamped_early(journal, LONGEST_TICK + behind, !store_has(store, STORE_SETS_TIME));
    FOR_EACH(struct place, place, places) {
        struct store_item item = item_of_place(place);
        g_autofree char *stamp = stamp_to_text(&item, TICK_RUNNING);
        place_refine_stamp(journal, place, stamp);
        dirty_mark(journal, place->ino);
    }
}

/* The first release did not mark unproven stamps. This marks those that may have been taken within
 * their tick, once for the volume: the next records carry the marks, and say so. */
static struct error *mark_old_stamps(struct journal *journal, struct store *store)
{
    struct record_head head;
    g_autoptr(record_t) newest = NULL;
    if (store_has(store, STORE_OBJECTS) || store->clock.tick == FINE_TICK)
        return NULL;
    journal_enter(journal);
    record_head_get(journal, 0, &head);
    bool done = setting_number(journal, STAMPS_MARKED);
    TRY(journal_leave(journal, NULL));
    if (done)
        return NULL;
    if (head.number)
        TRY(records_read(store, head.number, &newest, NULL));
    journal_enter(journal);
    if (newest && !newest->head.marks_stamps)
        mark_stamps(journal, store);
    setting_set_number(journal, STAMPS_MARKED, 1);
    return journal_leave(journal, NULL);
}

static struct error *adopt_stand_ins(const struct publish_parts *parts)
{
    struct journal *journal = parts->journal;
    journal_enter(journal);
    g_autoptr(GPtrArray) places = backlog_needed_stand_ins(journal);
    TRY(journal_leave(journal, NULL));
    FOR_EACH(struct place, place, places) {
        struct store_item item = {.type = STORE_NOTHING};
        TRY(error_ignore(store_look(parts->store, place->path, &item), ERROR_PERMANENT));
        journal_enter(journal);
        if (item.type == STORE_FILE)
            adopt_stand_in(listings_adopter(parts->listings), *place, item);
        TRY(journal_leave(journal, NULL));
    }
    return NULL;
}

/* Finds what the records have left undone. A half-moved directory needs a cut of its own. */
static struct error *inherit_backlog(const struct publish_parts *parts)
{
    journal_enter(parts->journal);
    backlog_inherit_moves(parts->journal);
    TRY(journal_leave(parts->journal, NULL));
    TRY(adopt_stand_ins(parts));
    journal_enter(parts->journal);
    backlog_inherit_links(parts->journal);
    return journal_leave(parts->journal, NULL);
}

/* A writer gives up its claim only with nothing left. A journal that was damaged or put back gets
 * its own records from the store too, and no record from there holds a cut. Inheriting reads the
 * whole tree, so a writer that claims again after each failure does not repeat it. */
static bool may_inherit(const struct publish_parts *parts, const struct record_head *head,
                        bool ours)
{
    return head->claimed && (!ours || (!head->cut && head->number != parts->progress->inherited));
}

static struct error *try_to_claim(const struct publish_parts *parts, struct claim *claim,
                                  bool *probed)
{
    struct record_head head;
    bool ours = false;
    TRY(claim_examine(claim, &ours));
    TRY(admission_probe(parts, probed));
    TRY(mode_pass_begin(parts));
    TRY(claim_displace(claim));
    TRY(settle_early_deletions(parts));
    TRY(commit_read_head(parts->journal, 0, &head));
    bool inherits = may_inherit(parts, &head, ours);
    TRY(inherits ? unclosed_inherit(parts) : NULL);
    parts->progress->resumed = clock_wall();
    doubts_begin_recovery(parts->remote->doubts, head.time);
    TRY(commit_resume(parts));
    doubts_end_recovery(parts->remote->doubts);
    TRY(inherits ? inherit_backlog(parts) : NULL);
    parts->progress->inherited = head.number;
    TRY(mark_old_stamps(parts->journal, parts->store));
    if (ours)
        return NULL;
    /* The claim's lease must be long enough for this store, so a renewal is timed first. */
    TRY(remote_confirm_volume(parts->remote, true));
    return commit_claim(parts, true);
}

struct error *admission_claim(const struct publish_parts *parts, struct claim *claim, bool *probed)
{
    struct record_head head;
    TRY(commit_read_head(parts->journal, 0, &head));
    if (parts->options->create && !head.number && store_has(parts->store, STORE_DIRECTORIES))
        error_free(parts->store->ops->mkdir(parts->store, ""));
    TRY(parts->store->ops->connect(parts->store));
    struct error *error = try_to_claim(parts, claim, probed);
    /* Where another writer was at work: catch up with it, and see who holds the claim. */
    for (int round = 0; round < MOST_ROUNDS && error_is(error, ERROR_OTHER_WRITER); round++) {
        error_free(error);
        error = try_to_claim(parts, claim, probed);
    }
    if (!error)
        claim_settle(claim);
    else if (error_is(error, ERROR_STORE_FULL))
        claim_postpone(claim);
    return error;
}

struct error *admission_release(const struct publish_parts *parts)
{
    journal_enter(parts->journal);
    bool empty = backlog_is_empty(parts->journal);
    TRY(journal_leave(parts->journal, NULL));
    if (!empty)
        return NULL;
    log_error(LOG_INFO, trash_close(parts->remote->trash));
    return commit_claim(parts, false);
}
