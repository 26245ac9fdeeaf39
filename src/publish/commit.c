/* One commit from its cut to its note. No real name changes before the record is on the store, and
 * all that the record needs is there before it; so recovery only ever goes forward. */
#include "journal/modes.h"
#include "journal/operations.h"
#include "journal/rescues.h"
#include "publish/fencing.h"
#include "publish/internal.h"

static void begin_record(struct publisher *publisher, struct record *record,
                         struct record_head *previous)
{
    struct record_head *head = &record->head;
    record_head_get(publisher->journal, 0, previous);
    *head = (struct record_head){.number = previous->number + 1,
                                 .time = clock_wall(),
                                 .claimed = true,
                                 .lease = fencing_next_lease(publisher),
                                 .id_bound = journal_id_bound(publisher->journal),
                                 .last_event = previous->last_event,
                                 .previous = previous->hash,
                                 .previous_outcome = previous->outcome_hash,
                                 .state = RECORD_PREPARED};
    g_autofree char *volume = previous->number ? g_strdup(previous->volume) : random_name();
    g_strlcpy(head->volume, volume, sizeof head->volume);
    g_strlcpy(head->writer, publisher->writer, sizeof head->writer);
    g_strlcpy(head->holder, publisher->options.holder, sizeof head->holder);
}

static struct error *set_state(struct publisher *publisher, struct record *record,
                               enum record_state state)
{
    journal_enter(publisher->journal);
    record_move_on(publisher->journal, &record->head, state);
    return journal_leave(publisher->journal, NULL);
}

struct writing {
    struct publisher *publisher;
    struct record *record;
    GBytes *text;
};

static struct error *write_record(void *context, G_GNUC_UNUSED unsigned attempt)
{
    const struct writing *writing = context;
    return records_write(writing->publisher->store, &writing->record->head, writing->text);
}

static struct error *write_done_note(void *context, G_GNUC_UNUSED unsigned attempt)
{
    const struct writing *writing = context;
    TRY(store_flush(writing->publisher->store));
    return records_write_note(writing->publisher->store, writing->record, NOTE_DONE);
}

/* The record needs the lease because pruning frees old numbers, and the note because a late one
 * would replace that on which a successor has built. */
static struct error *roll_forward(struct publisher *publisher, struct record *record, GBytes *text,
                                  bool fresh)
{
    struct writing writing = {publisher, record, text};
    publisher->lease.length = record->head.lease;
    if (record->head.state == RECORD_PREPARED) {
        /* After a power cut, the journal must know all that the store knows. */
        TRY(content_flush(publisher->content));
        TRY(with_leased_retries(publisher, write_record, &writing));
        TRY(set_state(publisher, record, RECORD_STORED));
    }
    TRY(execute(publisher, record, fresh));
    journal_enter(publisher->journal);
    attempts_close(publisher->journal, record->head.number);
    record_load_attempts(publisher->journal, record);
    TRY(journal_leave(publisher->journal, NULL));
    TRY(with_leased_retries(publisher, write_done_note, &writing));
    TRY(set_state(publisher, record, RECORD_DONE));
    remove_spent_files(publisher, record);
    FOR_EACH(struct event, event, record->events)
        if (g_str_equal(event->op, "checkpoint") || g_str_equal(event->op, "prune"))
            publisher->sweep_due = 0;
    return NULL;
}

static struct error *commit_record(struct publisher *publisher, struct record *record,
                                   const struct record_head *previous, int64_t cut, bool fresh)
{
    g_autoptr(GBytes) text = record_encode(record, &previous->events_hash, publisher->options.key);
    if (!record_fits_limits(text))
        return error_new(
            ERROR_TOO_LARGE,
            "the commit is beyond the limits of a record, 2 GiB and 64 MiB for one inode: "
            "undo the largest rename and do it in parts, or remove hard links");
    g_autoptr(GPtrArray) packed = record_text_pack(text);
    journal_enter(publisher->journal);
    dirty_prepare(publisher->journal, cut);
    record_head_put(publisher->journal, &record->head);
    record_text_put(publisher->journal, record->head.number, packed);
    TRY(journal_leave(publisher->journal, NULL));
    return roll_forward(publisher, record, text, fresh);
}

struct error *commit_claim(struct publisher *publisher, bool claimed)
{
    struct record_head previous;
    g_autoptr(record_t) record = record_new();
    journal_enter(publisher->journal);
    begin_record(publisher, record, &previous);
    if (claimed && previous.claimed)
        backlog_inherit_links(publisher->journal);
    TRY(journal_leave(publisher->journal, NULL));
    record->head.claimed = claimed;
    return commit_record(publisher, record, &previous, 0, true);
}

struct error *commit_resume(struct publisher *publisher)
{
    g_autoptr(record_t) record = NULL;
    g_autoptr(GBytes) text = NULL;
    TRY(load_unfinished(publisher, &record, &text));
    return record ? roll_forward(publisher, record, text, false) : NULL;
}

static void add_version(struct journal *journal, struct record *record, GHashTable *added,
                        int64_t id)
{
    struct version version;
    if (id && g_hash_table_add(added, KEY(id)) && version_get(journal, id, &version))
        record_add_version(record, &version, version_sums(journal, id));
}

static void add_history(struct journal *journal, struct record *record, const struct cut *cut)
{
    g_autoptr(GHashTable) added = g_hash_table_new(NULL, NULL);
    int64_t after = record->head.last_event, last_event = cut->last_event;
    record->head.last_event = MAX(after, last_event);
    events_complete(journal, after, last_event);
    record_load_events(journal, after, last_event, record);
    FOR_EACH(struct record_node, item, record->nodes) {
        add_version(journal, record, added, item->gone ? 0 : item->node.version);
        /* No earlier record may know what was found on the store and changed since. */
        FOR_EACH(struct place, place, item->places)
            if (place->version >= FIRST_FOUND_ID)
                add_version(journal, record, added, place->version);
    }
    /* What a killed writer replaced may never have had a name on the store. */
    FOR_EACH(struct place, place, cut->after)
        if (attic_until(place) && rescue_is_pending(journal, place->version))
            add_version(journal, record, added, place->version);
}

static void add_steps(struct publisher *publisher, struct record *record, struct cut *cut,
                      const char *name)
{
    g_autofree char *prefix = g_strconcat(name, "-", NULL);
    cut->rules.gather_prefix = prefix;
    g_ptr_array_unref(record->steps);
    record->steps = plan_steps(cut->before, cut->after, &cut->rules);
    FOR_EACH(struct step, step, record->steps) {
        step->staged = step->from && g_hash_table_contains(cut->staged, step->from->path);
        publisher->rewrote |= step->staged && step->replaces && step->replaces->ino == step->ino;
    }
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
static struct error *hash_linked_files(struct publisher *publisher, const struct cut *cut)
{
    FOR_EACH(struct record_node, item, cut->nodes) {
        struct version version;
        g_autoptr(GBytes) sums = NULL;
        if (item->gone || !item->node.version || item->node.nlink < 2)
            continue;
        AUTO_ERROR *error =
            content_fingerprint(publisher->content, item->node.version, &version, &sums);
        if (error_is(error, ERROR_RETRYABLE))
            return g_steal_pointer(&error);
    }
    return NULL;
}

struct error *commit_backlog(struct publisher *publisher)
{
    struct journal *journal = publisher->journal;
    struct record_head previous;
    g_autoptr(cut_t) cut = NULL;
    g_autoptr(record_t) record = record_new();
    TRY(probe_once(publisher));
    journal_enter(journal);
    mode_debts_park(journal);
    TRY(journal_leave(journal, NULL));
    TRY(cut_take(publisher, &cut));
    TRY(stage_missing(publisher, cut));
    if (publisher->options.record_links)
        TRY(hash_linked_files(publisher, cut));
    /* An unmounted disk would make content look lost, and a long upload may have been overtaken. */
    TRY(publisher_confirm_volume(publisher, cut->held->len == 0));
    if (cut->held->len > 0)
        TRY(check_transactions_whole(journal, cut));
    FOR_EACH(struct held, held, cut->held)
        if (held_is_lost(held))
            TRY(content_set_aside(publisher->content, held->wanted, &held->remains));

    journal_enter(journal);
    bool changed = dirty_any(journal);
    cut_amend(publisher, cut);
    g_autofree char *name = new_stage_name(publisher);
    begin_record(publisher, record, &previous);
    g_ptr_array_extend_and_steal(record->nodes, g_steal_pointer(&cut->nodes));
    add_history(journal, record, cut);
    TRY(journal_leave(journal, NULL));

    add_steps(publisher, record, cut, name);
    int64_t number = cut->number;
    bool fresh = !cut->reuses_stage,
         idle = !changed && record->steps->len == 0 && cut->held->len > 0;
    g_clear_pointer(&cut, cut_free);
    if (!idle)
        return commit_record(publisher, record, &previous, number, fresh);
    journal_enter(journal);
    dirty_prepare(journal, number);
    dirty_clear_prepared(journal);
    parked_end_retry(journal);
    return journal_leave(journal, NULL);
}
