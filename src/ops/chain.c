#include "ops/chain.h"

#include <errno.h>
#include <inttypes.h>

#include "base/path.h"
#include "base/scope.h"
#include "format/lines.h"
#include "remote/checkpoint_files.h"
#include "remote/records.h"
#include "remote/sidecars.h"

enum signing { NOT_SEEN, NOT_SIGNED, SIGNED };

struct chain {
    const struct auditor *auditor;
    int64_t base, count; /* the commits after the base */
    uint8_t *signings;
};

void audit_add_finding(const struct auditor *auditor, const char *what, const char *path,
                       const char *detail)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    bool shown = views_show(auditor->options->views, path);
    LOCKED(&lock);
    json_t *finding = changes_add(json_object_get(auditor->report, "findings"), what,
                                  shown ? path : "(outside of what is mounted here)");
    field_put_text(finding, "detail", shown ? detail : NULL);
}

/* Damage is a finding; any other error ends the audit. */
static struct error *note_damage(const struct auditor *auditor, const char *path,
                                 struct error *error)
{
    if (!error_is(error, ERROR_DAMAGED) && !error_is(error, ERROR_ABSENT))
        return error;
    audit_add_finding(auditor, error_is(error, ERROR_ABSENT) ? "missing" : "damaged", path,
                      error->message);
    error_free(error);
    return NULL;
}

static bool reads_store(const struct auditor *auditor)
{
    return auditor->store && !auditor->options->is_replayed;
}

static struct error *check_note(const struct auditor *auditor, struct record *record,
                                const struct record_head *known)
{
    g_autofree char *key = records_note_key(known, NOTE_DONE);
    struct error *error = records_read_note(auditor->store, record, NOTE_DONE);
    if (!error && !g_str_equal(record->head.outcome_hash.hex, known->outcome_hash.hex))
        audit_add_finding(auditor, "damaged", key, "it is not the note that the journal knows");
    return note_damage(auditor, key, error);
}

static void check_earlier_note(const struct auditor *auditor, const struct record *record,
                               const struct record_head *previous)
{
    g_autofree char *key = records_note_key(previous, NOTE_DONE);
    if (previous->number &&
        !g_str_equal(record->head.previous_outcome.hex, previous->outcome_hash.hex))
        audit_add_finding(auditor, "damaged", key, "it is not the note that the next record names");
}

/* Gives the text only if it is the one that the journal knows. */
static struct error *check_stored(const struct auditor *auditor, const struct record_head *head,
                                  const struct record_head *previous, GBytes **result)
{
    g_autofree char *key = records_key(head->number);
    g_autoptr(record_t) record = NULL;
    g_autoptr(GBytes) text = NULL;
    struct error *error = records_read(auditor->store, head->number, &record, &text);
    if (error)
        return note_damage(auditor, key, error);
    if (!record || !g_str_equal(record->head.hash.hex, head->hash.hex)) {
        audit_add_finding(auditor, record ? "damaged" : "missing", key,
                          record ? "it is not the record that the journal knows" : NULL);
        return NULL;
    }
    check_earlier_note(auditor, record, previous);
    *result = g_steal_pointer(&text);
    return check_note(auditor, record, head);
}

/* The journal's rows count only as far as they agree with its copy of the record. */
static struct error *check_copy(const struct auditor *auditor, GBytes *text,
                                const struct record_head *head, const struct record_head *previous)
{
    g_autoptr(record_t) record = NULL;
    TRY(record_decode(text, &record));
    TRY(record_check_link(record, previous));
    if (auditor->options->is_replayed)
        check_earlier_note(auditor, record, previous);
    return g_str_equal(record->head.hash.hex, head->hash.hex) &&
                   g_str_equal(record->head.events_hash.hex, head->events_hash.hex)
               ? NULL
               : error_new(ERROR_DAMAGED, "it differs from the journal's copy of its record");
}

static struct error *check_rows(const struct auditor *auditor, int64_t number,
                                struct record_head *head, struct record_head *previous,
                                GBytes **text)
{
    g_autoptr(record_t) record = record_new();
    journal_enter(auditor->journal);
    bool known = record_head_get(auditor->journal, number, head);
    if (number > 1)
        record_head_get(auditor->journal, number - 1, previous);
    record_load_events(auditor->journal, previous->last_event, head->last_event, record);
    *text = reads_store(auditor) ? NULL : record_text_get(auditor->journal, number);
    TRY(journal_leave(auditor->journal, NULL));
    record->head = *head;
    record->head.previous = previous->hash;
    g_autofree char *name = g_strdup_printf("commit %" PRId64 " in the journal", number);
    struct error *error = known ? record_check_link(record, previous) : error_posix(ENOENT);
    return note_damage(auditor, name,
                       error || !*text ? error : check_copy(auditor, *text, head, previous));
}

static struct error *check_commit(void *context, size_t index)
{
    const struct chain *chain = context;
    const struct auditor *auditor = chain->auditor;
    struct record_head head, previous = {0};
    g_autoptr(GBytes) text = NULL;
    TRY(observer_check(auditor->options->observer));
    TRY(check_rows(auditor, chain->base + 1 + (int64_t)index, &head, &previous, &text));
    if (head.number && reads_store(auditor) && head.state == RECORD_DONE)
        TRY(check_stored(auditor, &head, &previous, &text));
    if (text && auditor->options->key)
        chain->signings[index] =
            lines_are_signed(text, auditor->options->key) ? SIGNED : NOT_SIGNED;
    return NULL;
}

/* A signature vouches for all before it, so signing may begin at any commit; but it may not end. */
static void judge_signatures(const struct chain *chain)
{
    int64_t first = 0;
    for (int64_t i = 0; i < chain->count; i++) {
        g_autofree char *key = records_key(chain->base + 1 + i);
        if (!first && chain->signings[i] == SIGNED)
            first = chain->base + 1 + i;
        if (first && chain->signings[i] == NOT_SIGNED)
            audit_add_finding(chain->auditor, "unsigned", key,
                              "this key has signed earlier records, but not this one");
    }
    if (!first)
        audit_add_finding(
            chain->auditor, "unsigned", STORE_META "/log",
            "this key has signed no record: the chain was rewritten, or the key is another");
    field_put_number(chain->auditor->report, "signed_from", first);
}

/* The next mount would finish a commit that is not done, whoever has written it. */
static struct error *check_unfinished_signed(const struct auditor *auditor, int64_t first,
                                             int64_t last)
{
    for (int64_t number = first; number <= last; number++) {
        g_autofree char *key = records_key(number);
        g_autoptr(record_t) record = NULL;
        g_autoptr(GBytes) text = NULL;
        TRY(note_damage(auditor, key, records_read(auditor->store, number, &record, &text)));
        if (text && !lines_are_signed(text, auditor->options->key))
            audit_add_finding(auditor, "unsigned", key, "the next mount would carry it out");
    }
    return NULL;
}

static bool is_among(const struct checkpoint_name *name, const GArray *names)
{
    for (unsigned i = 0; i < names->len; i++) {
        const struct checkpoint_name *other = &g_array_index(names, struct checkpoint_name, i);
        if (other->commit == name->commit && other->is_base == name->is_base &&
            g_str_equal(other->sha256, name->sha256))
            return true;
    }
    return false;
}

/* A mount without local state would believe any checkpoint, so each must be one that history names.
 * Only one of the newest commit may be waiting for that. */
static struct error *check_checkpoints(const struct auditor *auditor,
                                       const struct checkpoint_name *base)
{
    g_autoptr(GArray) found = NULL;
    struct record_head head;
    struct sha256 hash;
    TRY(checkpoints_list(auditor->store, &found));
    journal_enter(auditor->journal);
    record_head_get(auditor->journal, 0, &head);
    g_autoptr(GArray) announced = checkpoints_announced(auditor->journal, 0, INT64_MAX);
    TRY(journal_leave(auditor->journal, NULL));
    g_autofree char *base_key = checkpoint_key(base);
    if (base->commit && !is_among(base, found))
        audit_add_finding(auditor, "missing", base_key, "it stands in for the pruned records");
    for (unsigned i = 0; i < found->len; i++) {
        const struct checkpoint_name *name = &g_array_index(found, struct checkpoint_name, i);
        g_autofree char *key = checkpoint_key(name);
        if (name->commit < base->commit) /* superseded, and left to the next sweep */
            continue;
        if (!is_among(name, announced) && (name->commit != head.number || auditor->options->key))
            audit_add_finding(auditor, "unknown", key, "no record has announced it: delete it");
        bool was_loaded = !reads_store(auditor) && g_str_equal(key, base_key);
        if (was_loaded || (!auditor->options->deep && !name->is_base))
            continue;
        AUTO_ERROR *error = hash_on_store(auditor->store, key, &hash);
        if (error && !error_is(error, ERROR_ABSENT))
            return g_steal_pointer(&error);
        if (!error && !g_str_equal(hash.hex, name->sha256))
            audit_add_finding(auditor, "damaged", key, "it does not match the SHA-256 in its name");
    }
    return NULL;
}

/* A note of another record than the log has shows that history was cut back and written again. */
static struct error *check_notes_belong(const struct auditor *auditor, const GPtrArray *sidecars)
{
    struct record_head head;
    journal_enter(auditor->journal);
    FOR_EACH(struct sidecar, sidecar, sidecars) {
        if (!sidecar->commit || path_within(sidecar->key, CHECKPOINTS) ||
            !record_head_get(auditor->journal, sidecar->commit, &head) || head.state != RECORD_DONE)
            continue;
        g_autofree char *own = records_note_key(
            &head, path_within(sidecar->key, STORE_STAGE) ? NOTE_GATHERED : NOTE_DONE);
        if (!g_str_equal(own, sidecar->key))
            audit_add_finding(auditor, "unknown", sidecar->key,
                              "it is the note of a record that another has replaced");
    }
    return journal_leave(auditor->journal, NULL);
}

/* A chain that has lost its end is still a chain, so only sidecars can tell. */
static struct error *check_end(const struct auditor *auditor, const struct record_head *head,
                               int64_t highest)
{
    g_autoptr(GPtrArray) sidecars = NULL;
    int64_t stored = head->number - (head->state == RECORD_PREPARED), newest = MAX(highest, stored);
    bool exists = true;
    g_autofree char *key = records_key(newest);
    /* A follower, or a reader of the bare store, may be one commit behind. */
    if (highest > head->number + 1)
        audit_add_finding(auditor, "unknown", key, "the journal ends before it");
    if (newest > stored || (newest && head->state != RECORD_DONE))
        TRY(records_has(auditor->store, newest, &exists));
    if (!exists)
        audit_add_finding(auditor, "missing", key, NULL);
    TRY(sidecars_list(auditor->store, &sidecars));
    AUTO_ERROR *lost = sidecars_check(auditor->store, sidecars, newest);
    if (lost && !error_is(lost, ERROR_DAMAGED))
        return g_steal_pointer(&lost);
    g_autofree char *next = records_key(newest + 1);
    if (lost)
        audit_add_finding(auditor, "missing", next, lost->message);
    return check_notes_belong(auditor, sidecars);
}

static bool has_record_with_hash(struct journal *journal, int64_t newest, const char *hash)
{
    struct record_head head;
    for (int64_t number = newest; number > 0; number--)
        if (record_head_get(journal, number, &head) && g_str_equal(head.hash.hex, hash))
            return true;
    return false;
}

struct error *audit_chain(const struct auditor *auditor)
{
    const char *wanted = auditor->options->head;
    struct record_head head;
    int64_t highest = 0;
    if (auditor->store)
        TRY(records_highest(auditor->store, &highest));
    journal_enter(auditor->journal);
    record_head_get(auditor->journal, 0, &head);
    struct checkpoint_name base = checkpoint_base(auditor->journal);
    bool found = !wanted || has_record_with_hash(auditor->journal, head.number, wanted);
    TRY(journal_leave(auditor->journal, NULL));
    if (!found)
        audit_add_finding(
            auditor, "missing", wanted,
            base.commit
                ? "no record has this hash: the chain was rewritten or shortened, or pruned past it"
                : "no record has this hash: the chain was rewritten or shortened");
    if (auditor->store)
        TRY(check_end(auditor, &head, highest));
    int64_t count = MAX(head.number - base.commit, 0);
    g_autofree uint8_t *signings = g_malloc0(count + 1);
    struct chain chain = {auditor, base.commit, count, signings};
    TRY(pool_for(auditor->pool, count, check_commit, &chain));
    if (auditor->options->key)
        judge_signatures(&chain);
    if (auditor->options->key && auditor->store)
        TRY(check_unfinished_signed(auditor, head.number + (head.state == RECORD_DONE),
                                    head.number + 1));
    return auditor->store ? check_checkpoints(auditor, &base) : NULL;
}
