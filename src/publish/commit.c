#include "publish/commit.h"

#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/checkpoint.h"
#include "journal/operations.h"
#include "publish/amend.h"
#include "publish/attic.h"
#include "publish/compose.h"
#include "publish/staging.h"
#include "publish/steps/run.h"
#include "publish/sweeper.h"
#include "remote/commit_state.h"
#include "remote/retry.h"

struct committer {
    struct remote *remote;
    struct journal *journal;
    struct content *content;
    struct cutter cutter;
    const struct publish_options *options;
    struct staging *staging;
    struct runner *runner;
    atomic_uint *followups;
};

struct committer *committer_new(struct remote *remote, struct content *content,
                                struct uploader *uploader, struct cutter cutter,
                                atomic_uint *followups, struct step_counts *counts)
{
    return NEW(struct committer, remote, remote_journal(remote), content, cutter, cutter.options,
               staging_new(remote, uploader, cutter.options),
               runner_new(remote, content, uploader, cutter.options, followups, counts), followups);
}

void committer_free(struct committer *self)
{
    staging_free(self->staging);
    runner_free(self->runner);
    g_free(self);
}

void committer_forget_refusals(struct committer *self)
{
    staging_forget_refusals(self->staging);
}

struct writing {
    struct store *store;
    struct record *record;
    GBytes *text;
};

static struct error *write_record(void *context, G_GNUC_UNUSED unsigned attempt)
{
    const struct writing *writing = context;
    return records_write(writing->store, &writing->record->head, writing->text);
}

static struct error *write_done_note(void *context, G_GNUC_UNUSED unsigned attempt)
{
    const struct writing *writing = context;
    TRY(store_flush(writing->store));
    return records_write_note(writing->store, writing->record, NOTE_DONE);
}

/* A store that was too full may have room now, and a checkpoint makes older ones waste. */
static struct error *note_followups(const struct committer *self, const struct record *record)
{
    bool deleted = false;
    FOR_EACH(struct step, step, record->steps)
        deleted |= step->op == STEP_DELETE && step->outcome == STEP_DONE;
    journal_enter(self->journal);
    bool made_room = deleted && parked_for_space(self->journal);
    bool announced = checkpoint_is_announced_by(self->journal, record->head.number);
    TRY(journal_leave(self->journal, NULL));
    *self->followups |= (made_room ? FOLLOWUP_COMMIT : 0) | (announced ? FOLLOWUP_SWEEP : 0);
    return NULL;
}

/* The record needs the lease because pruning frees old numbers, and the note because a late one
 * would replace that on which a successor has built. */
static struct error *roll_forward(const struct committer *self, struct record *record, GBytes *text,
                                  bool fresh)
{
    struct writing writing = {remote_store(self->remote), record, text};
    remote_set_lease(self->remote, record->head.lease);
    if (record->head.state == RECORD_PREPARED) {
        /* After a power cut, the journal must know all that the store knows. */
        TRY(content_flush(self->content));
        TRY(retry_under_lease(self->remote, write_record, &writing));
        TRY(commit_move(self->journal, &record->head, COMMIT_RECORDED));
    }
    TRY(steps_run(self->runner, record, fresh));
    journal_enter(self->journal);
    attempts_close(self->journal, record->head.number);
    record_load_attempts(self->journal, record);
    TRY(journal_leave(self->journal, NULL));
    TRY(retry_under_lease(self->remote, write_done_note, &writing));
    TRY(commit_move(self->journal, &record->head, COMMIT_DONE));
    TRY(note_followups(self, record));
    return sweep_after_commit(self->remote, record);
}

static struct error *commit_record(const struct committer *self, struct record *record,
                                   const struct record_head *previous, bool fresh)
{
    g_autoptr(GBytes) text = record_encode(record, &previous->events_hash, self->options->key);
    if (!record_fits_limits(text))
        return error_new(
            ERROR_TOO_LARGE,
            "the commit is beyond the limits of a record, 2 GiB and 64 MiB for one inode: "
            "undo the largest rename and do it in parts, or remove hard links");
    g_autoptr(GPtrArray) packed = record_text_pack(text);
    journal_enter(self->journal);
    struct error *error = commit_store_move(self->journal, &record->head, COMMIT_STAGED);
    record_text_put(self->journal, record->head.number, packed);
    TRY(journal_leave(self->journal, error));
    return roll_forward(self, record, text, fresh);
}

struct error *commit_claim(struct committer *self, bool claimed)
{
    struct record_head previous;
    g_autoptr(record_t) record = record_new();
    journal_enter(self->journal);
    compose_head(self->remote, self->options->holder, record, &previous);
    if (claimed && previous.claimed)
        backlog_inherit_links(self->journal);
    TRY(journal_leave(self->journal, NULL));
    record->head.claimed = claimed;
    return commit_record(self, record, &previous, true);
}

struct error *commit_resume(struct committer *self)
{
    g_autoptr(record_t) record = NULL;
    g_autoptr(GBytes) text = NULL;
    TRY(commit_load_unfinished(self->journal, &record, &text));
    return record ? roll_forward(self, record, text, false) : NULL;
}

/* A transaction is recorded whole or not at all, and no later change may pass it. */
static struct error *check_transactions_whole(struct journal *journal, const struct cut *cut)
{
    struct record_head head;
    struct error *error = NULL;
    journal_enter(journal);
    record_head_get(journal, 0, &head);
    g_autoptr(GHashTable) bound = operations_inodes_after(journal, head.last_event);
    FOR_EACH(struct held, held, cut->held)
        if (!error && !held_is_lost(held) && g_hash_table_contains(bound, KEY(held->wanted->ino)))
            error = error_new(
                error_is(held->cause, ERROR_STORE_FULL) ? ERROR_STORE_FULL : ERROR_PERMANENT,
                "the store refused /%s, and its transaction and all later changes wait for it: %s",
                held->wanted->path, held->cause->message);
    return journal_leave(journal, error);
}

/* A name that is only in records needs its content's hash to be known again on a copy of the store.
 * What cannot be read keeps its names without one. */
static struct error *hash_linked_files(struct content *content, const struct cut *cut)
{
    FOR_EACH(struct record_node, item, cut->nodes) {
        struct version version;
        g_autoptr(GBytes) sums = NULL;
        if (item->gone || !item->node.version || item->node.nlink < 2)
            continue;
        AUTO_ERROR *error = content_fingerprint(content, item->node.version, &version, &sums);
        if (error_is(error, ERROR_RETRYABLE))
            return g_steal_pointer(&error);
    }
    return NULL;
}

static struct error *stage(const struct committer *self, struct cut *cut)
{
    TRY(staging_run(self->staging, cut));
    if (self->options->record_links)
        TRY(hash_linked_files(self->content, cut));
    /* An unmounted disk would make content look lost, and a long upload may have been overtaken. */
    TRY(remote_confirm_volume(self->remote, cut->held->len == 0));
    if (cut->held->len > 0)
        TRY(check_transactions_whole(self->journal, cut));
    FOR_EACH(struct held, held, cut->held)
        if (held_is_lost(held))
            TRY(content_set_aside(self->content, held->wanted, &held->remains));
    return NULL;
}

/* Sets *idle if it would only say again that the store has refused some files. */
static struct error *make_record(const struct committer *self, struct cut *cut,
                                 struct record *record, struct record_head *previous, bool *idle)
{
    journal_enter(self->journal);
    bool changed = dirty_any(self->journal);
    cut_amend(self->journal, cut);
    tree_sweep(self->cutter.tree);
    cut_fill_attic(self->journal, cut, self->options->keep);
    g_autofree char *name = stage_new_name(self->remote);
    compose_head(self->remote, self->options->holder, record, previous);
    TRY(journal_leave(self->journal, NULL));
    TRY(compose_changes(self->journal, record, cut));
    compose_steps(record, cut, name);
    *idle = !changed && record->steps->len == 0 && cut->held->len > 0;
    return NULL;
}

static struct error *abandon(struct journal *journal, const struct record_head *head)
{
    journal_enter(journal);
    dirty_clear(journal, head->cut);
    parked_end_retry(journal, head->cut);
    return journal_leave(journal, commit_store_move(journal, head, COMMIT_ABANDONED));
}

struct error *commit_backlog(struct committer *self, bool evacuate)
{
    struct record_head previous;
    g_autoptr(cut_t) cut = NULL;
    g_autoptr(record_t) record = record_new();
    bool idle = false;
    journal_enter(self->journal);
    mode_debts_park(self->journal);
    TRY(journal_leave(self->journal, NULL));
    TRY(cut_take(&self->cutter, evacuate, &cut));
    struct error *error = stage(self, cut) ?: make_record(self, cut, record, &previous, &idle);
    *self->followups |= cut->followups;
    TRY(error_first(error, cut_release(self->journal)));
    record->head.cut = cut->number;
    bool fresh = !cut->reuses_stage;
    g_clear_pointer(&cut, cut_free);
    return idle ? abandon(self->journal, &record->head)
                : commit_record(self, record, &previous, fresh);
}
