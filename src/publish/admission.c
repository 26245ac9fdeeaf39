#include "publish/admission.h"

#include "base/log.h"
#include "base/scope.h"
#include "journal/backlog.h"
#include "publish/modes/pass.h"
#include "remote/claim.h"
#include "remote/records.h"
#include "remote/trash.h"
#include "store/clock.h"
#include "store/stamp.h"
#include "tree/spelling.h"

#define MOST_ROUNDS 20
#define STAMPS_MARKED "stamps_marked"

struct admission {
    struct remote *remote;
    struct journal *journal;
    struct store *store;
    struct committer *committer;
    struct claim *claim;
    bool create, probed;
};

struct admission *admission_new(struct remote *remote, struct committer *committer,
                                const struct publish_options *options)
{
    return NEW(struct admission, remote, remote_journal(remote), remote_store(remote), committer,
               claim_new(remote, options->takeover), options->create, false);
}

void admission_free(struct admission *self)
{
    claim_free(self->claim);
    g_free(self);
}

/* A full store must still mount, so that files can be deleted from it. */
struct error *admission_probe(struct admission *self)
{
    if (self->probed)
        return store_clock_refresh(self->store);
    struct error *error = store_probe(self->store);
    if (error)
        return error_ignore(error, ERROR_STORE_FULL);
    journal_enter(self->journal);
    spelling_learn(self->journal, self->store);
    TRY(journal_leave(self->journal, NULL));
    self->probed = true;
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

static struct error *try_to_claim(struct admission *self, enum claim_standing *standing)
{
    TRY(claim_examine(self->claim, standing));
    TRY(admission_probe(self));
    TRY(mode_pass_begin(self->remote));
    TRY(claim_displace(self->claim));
    TRY(commit_resume(self->committer));
    TRY(mark_old_stamps(self->journal, self->store));
    if (*standing == CLAIM_OURS)
        return NULL;
    /* The claim's lease must be long enough for this store, so a renewal is timed first. */
    TRY(remote_confirm_volume(self->remote, true));
    return commit_claim(self->committer, true);
}

struct error *admission_claim(struct admission *self, bool *fenced)
{
    enum claim_standing standing;
    if (self->create && store_has(self->store, STORE_DIRECTORIES))
        error_free(self->store->ops->mkdir(self->store, ""));
    TRY(self->store->ops->connect(self->store));
    /* Where another writer was at work: catch up with it, and see who holds the claim. */
    for (int round = 0;; round++) {
        AUTO_ERROR *error = try_to_claim(self, &standing);
        if (!error)
            break;
        *fenced = standing == CLAIM_REFUSED;
        if (*fenced || !error_is(error, ERROR_OTHER_WRITER) || round == MOST_ROUNDS)
            return g_steal_pointer(&error);
    }
    claim_settle(self->claim);
    self->create = false;
    return NULL;
}

struct error *admission_release(struct admission *self)
{
    journal_enter(self->journal);
    bool empty = backlog_is_empty(self->journal);
    TRY(journal_leave(self->journal, NULL));
    if (!empty)
        return NULL;
    log_error(LOG_INFO, trash_close(self->store, remote_writer(self->remote)));
    return commit_claim(self->committer, false);
}

int64_t admission_contested_until(const struct admission *self)
{
    return claim_contested_until(self->claim);
}
