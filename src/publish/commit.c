#include "publish/commit.h"

#include <malloc.h>

#include "base/log.h"
#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/changed_names.h"
#include "journal/checkpoint.h"
#include "journal/queue.h"
#include "journal/snapshots.h"
#include "journal/told.h"
#include "publish/amend.h"
#include "publish/attic.h"
#include "publish/compose.h"
#include "publish/rest.h"
#include "publish/staging.h"
#include "publish/steps/run.h"
#include "publish/sweeper.h"
#include "publish/upload.h"
#include "publish/withhold.h"
#include "remote/commit_state.h"
#include "remote/retry.h"
#include "remote/snapshot_flags.h"

/* A store that was too full may have room now, and a checkpoint makes older ones waste. */
static struct error *note_followups(const struct publish_parts *parts, const struct record *record)
{
    bool deleted = false;
    FOR_EACH(struct step, step, record->steps)
        deleted |= step->op == STEP_DELETE && step->outcome == STEP_DONE;
    journal_enter(parts->journal);
    bool made_room = deleted && parked_for_space(parts->journal);
    bool announced = checkpoint_is_announced_by(parts->journal, record->head.number);
    TRY(journal_leave(parts->journal, NULL));
    parts->progress->followups |=
        (made_room ? FOLLOWUP_COMMIT : 0) | (announced ? FOLLOWUP_SWEEP : 0);
    return NULL;
}

/* A refusal must not keep the commit from being done, which tells the same. */
static struct error *lower_flags(const struct publish_parts *parts, const struct record *record)
{
    AUTO_ERROR *error = snapshot_flags_lower(parts->store, parts->journal, record->head.last_event);
    return error_is(error, ERROR_RETRYABLE) ? g_steal_pointer(&error) : NULL;
}

/* Each stage of a large commit frees what the next cannot reuse: that needs a few large blocks, or
 * runs on other threads. */
static void give_memory_back(const struct record *record)
{
    if (record->steps->len > 2 * COMMIT_SIZE)
        malloc_trim(0);
}

/* The record needs the lease because pruning frees old numbers. */
static struct error *store_record(const struct publish_parts *parts, struct record *record,
                                  struct store_source text)
{
    remote_set_lease(parts->remote, record->head.lease);
    if (record->head.state != RECORD_PREPARED)
        return NULL;
    /* After a power cut, the journal must know all that the store knows. */
    TRY(content_flush(parts->content));
    struct retry retry = {parts->remote, .kind = RETRY_UNDER_LEASE};
    while (retry_next(&retry))
        retry.error = records_write(parts->store, &record->head, &text);
    TRY(retry.error);
    return commit_move(parts->journal, &record->head, RECORD_STORED);
}

/* Follows store_record. The note needs the lease because a late one would replace that on which a
 * successor has built. */
static struct error *roll_forward(const struct publish_parts *parts, struct record *record,
                                  bool fresh)
{
    TRY(lower_flags(parts, record));
    give_memory_back(record);
    TRY(steps_run(parts, record, fresh));
    give_memory_back(record);
    /* If the note gets no reply, the next claim finds it, and this commit is not resumed. */
    TRY(note_followups(parts, record));
    journal_enter(parts->journal);
    changed_names_note_parked(parts->journal, record);
    attempts_close(parts->journal, record->head.number);
    record_load_attempts(parts->journal, record);
    TRY(journal_leave(parts->journal, NULL));
    struct retry retry = {parts->remote, .kind = RETRY_UNDER_LEASE};
    while (retry_next(&retry))
        retry.error =
            store_flush(parts->store) ?: records_write_note(parts->store, record, NOTE_DONE);
    TRY(retry.error);
    TRY(commit_move(parts->journal, &record->head, RECORD_DONE));
    return sweep_after_commit(parts, record);
}

/* Sets *outdated and commits nothing if one of its snapshots has been withdrawn since the cut. */
static struct error *commit_record(const struct publish_parts *parts, struct record *record,
                                   const struct record_head *previous, bool fresh, bool *outdated)
{
    give_memory_back(record);
    g_autoptr(packed_text_t) text =
        record_encode(record, &previous->events_hash, parts->options->key);
    if (!text)
        return error_new(
            ERROR_TOO_LARGE,
            "the commit is beyond the limits of a record, 2 GiB and 64 MiB for one inode: "
            "undo the largest rename and do it in parts, or remove hard links");
    g_autoptr(GPtrArray) packed = packed_text_pieces(text);
    journal_enter(parts->journal);
    if (outdated && (*outdated = snapshots_split_at(parts->journal, record->head.last_event)))
        return journal_leave(parts->journal, NULL);
    struct error *error = commit_store_move(parts->journal, &record->head, RECORD_PREPARED);
    record_text_put(parts->journal, record->head.number, packed);
    told_note(parts->journal, record);
    TRY(journal_leave(parts->journal, error));
    g_clear_pointer(&packed, g_ptr_array_unref);
    TRY(store_record(parts, record,
                     (struct store_source){packed_text_read, text, packed_text_size(text),
                                           .peek = packed_text_read}));
    g_clear_pointer(&text, packed_text_free);
    return roll_forward(parts, record, fresh);
}

struct error *commit_claim(const struct publish_parts *parts, bool claimed)
{
    struct record_head previous;
    g_autoptr(record_t) record = record_new();
    journal_enter(parts->journal);
    compose_head(parts, record, &previous);
    TRY(journal_leave(parts->journal, NULL));
    record->head.claimed = claimed;
    return commit_record(parts, record, &previous, true, NULL);
}

struct error *commit_resume(const struct publish_parts *parts)
{
    g_autoptr(record_t) record = NULL;
    g_autoptr(GBytes) text = NULL;
    TRY(commit_load_unfinished(parts->journal, &record, &text));
    if (!record)
        return NULL;
    TRY(store_record(
        parts, record,
        store_source_from_memory(g_bytes_get_data(text, NULL), g_bytes_get_size(text))));
    g_clear_pointer(&text, g_bytes_unref);
    return roll_forward(parts, record, false);
}

/* A full state disk must hold up only this file. */
static struct error *set_aside_or_park(struct content *content, struct held *held)
{
    struct error *error = content_set_aside(content, held->wanted, &held->remains);
    if (!error_is(error, ERROR_STORE_FULL))
        return error;
    held->cause = error_first(error_new(ERROR_PERMANENT,
                                        "it was built on content that the store has lost, and "
                                        "there is no room in %s to set the rest aside",
                                        journal_directory(content->journal)),
                              error_first(held->cause, error));
    return NULL;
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

static struct error *stage(const struct publish_parts *parts, GHashTable *refusals, struct cut *cut)
{
    TRY(stage_or_withhold(parts, refusals, cut));
    if (parts->options->record_links)
        TRY(hash_linked_files(parts->content, cut));
    /* An unmounted disk would make content look lost, and a long upload may have been overtaken. */
    TRY(remote_confirm_volume(parts->remote, cut->held->len == 0));
    if (cut->takes_snapshot)
        TRY(snapshot_flags_raise(parts->store, parts->journal));
    FOR_EACH(struct held, held, cut->held)
        if (held_is_lost(held) && held->wanted->ino)
            TRY(set_aside_or_park(parts->content, held));
    return NULL;
}

/* Sets *idle if it would only say again that the store has refused some files. */
static struct error *make_record(const struct publish_parts *parts, struct cut *cut,
                                 struct record *record, struct record_head *previous, bool *idle)
{
    journal_enter(parts->journal);
    bool changed = dirty_any(parts->journal);
    cut_amend(parts, cut);
    tree_sweep(parts->tree);
    TRY(journal_leave(parts->journal, NULL));
    TRY(cut_fill_attic(parts->journal, cut, parts->options->keep));
    g_autofree char *name = upload_new_name(parts);
    journal_enter(parts->journal);
    compose_head(parts, record, previous);
    TRY(journal_leave(parts->journal, NULL));
    TRY(compose_changes(parts, record, cut, name));
    *idle = !changed && record->steps->len == 0 && (cut->held->len > 0 || cut->withheld);
    return withheld_keep_modes(parts, cut, record);
}

static struct error *abandon(struct journal *journal, const struct record_head *head)
{
    journal_enter(journal);
    dirty_clear(journal, head->cut);
    parked_end_retry(journal, head->cut);
    return journal_leave(journal, commit_store_move(journal, head, RECORD_ABANDONED));
}

/* Only a later change can mend what a cut itself has wrong, so it must not wait behind that. */
static struct error *merge_if_hopeless(struct journal *journal, struct error *error)
{
    if (error_is(error, ERROR_NAME_TOO_LONG) || error_is(error, ERROR_TOO_LARGE))
        log_error(LOG_WARNING, cut_merge_queue(journal));
    return error;
}

/* Sets *outdated and commits nothing if its record needs events that came after the cut. */
static struct error *commit_cut(const struct publish_parts *parts, GHashTable *refusals,
                                struct cut_order *order, bool *outdated)
{
    struct record_head previous;
    g_autoptr(cut_t) cut = NULL;
    g_autoptr(record_t) record = record_new();
    bool idle = false;
    int64_t began = clock_steady();
    struct error *error = cut_take(parts, order, &cut) ?: stage(parts, refusals, cut);
    error = error ?: withheld_release(parts->journal, cut, outdated);
    if (!error && !*outdated)
        error = make_record(parts, cut, record, &previous, &idle);

    journal_enter(parts->journal);
    references_drop(parts->journal, REFERENCE_CUT, 0);
    TRY(error_first(error, journal_leave(parts->journal, NULL)));
    order->is_part = cut->is_part;
    record->head.cut = cut->is_part ? 0 : cut->number;
    bool fresh = !cut->reuses_stage;
    g_clear_pointer(&cut, cut_free);
    if (idle)
        return abandon(parts->journal, &record->head);
    TRY(*outdated ? NULL : commit_record(parts, record, &previous, fresh, outdated));
    if (!*outdated)
        rest_note_commit(parts->rest, record, began, clock_steady());
    return NULL;
}

struct error *commit_backlog(const struct publish_parts *parts, GHashTable *refusals,
                             struct cut_order *order)
{
    for (;;) {
        bool outdated = false;
        AUTO_ERROR *error = commit_cut(parts, refusals, order, &outdated);
        if (error_is(error, ERROR_NOT_WANTED))
            continue;
        TRY(merge_if_hopeless(parts->journal, g_steal_pointer(&error)));
        if (!outdated)
            return NULL;
        TRY(cut_merge_queue(parts->journal));
    }
}
