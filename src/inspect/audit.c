#include "inspect/audit.h"

#include <errno.h>

#include "base/path.h"
#include "base/pool.h"
#include "base/scope.h"
#include "content/content.h"
#include "journal/lines.h"
#include "publish/ledger.h"

struct auditor {
    struct journal *journal;
    struct store *store;
    bool deep;
    struct pool *pool;
    pthread_mutex_t lock;
    json_t *findings;
};

static void add_finding(struct auditor *auditor, const char *what, const char *path,
                        const char *detail)
{
    json_t *finding = json_pack("{ss}", "what", what);
    field_put_text(finding, "path", path);
    field_put_text(finding, "detail", detail);
    LOCKED(&auditor->lock);
    json_array_append_new(auditor->findings, finding);
}

/* Damage is a finding; any other error ends the audit. */
static struct error *note_damage(struct auditor *auditor, const char *path, struct error *error)
{
    if (!error_is(error, ERROR_DAMAGED) && !error_is(error, ERROR_ABSENT))
        return error;
    add_finding(auditor, error->kind == ERROR_ABSENT ? "missing" : "damaged", path, error->message);
    error_free(error);
    return NULL;
}

static struct error *check_stored_record(struct auditor *auditor, const struct record_head *head)
{
    g_autofree char *key = ledger_record_key(head->number),
                    *note = ledger_note_key(head, NOTE_DONE);
    g_autoptr(record_t) record = NULL;
    struct error *error = ledger_read(auditor->store, head->number, &record, NULL);
    if (error)
        return note_damage(auditor, key, error);
    if (!record || !g_str_equal(record->head.hash.hex, head->hash.hex)) {
        add_finding(auditor, record ? "damaged" : "missing", key,
                    record ? "it is not the record that the journal knows" : NULL);
        return NULL;
    }
    error = ledger_read_note(auditor->store, record, NOTE_DONE);
    if (!error && !g_str_equal(record->head.outcome_hash.hex, head->outcome_hash.hex))
        add_finding(auditor, "damaged", note, "it is not the note that the journal knows");
    return note_damage(auditor, note, error);
}

static void add_event(void *record, const struct event *event)
{
    record_add_event(record, event);
}

static struct error *check_commit(void *context, size_t index)
{
    struct auditor *auditor = context;
    g_autoptr(record_t) record = record_new();
    struct record_head previous = {0};
    journal_enter(auditor->journal);
    bool known = record_head_get(auditor->journal, (int64_t)index + 1, &record->head);
    if (index > 0)
        record_head_get(auditor->journal, (int64_t)index, &previous);
    events_visit(auditor->journal, previous.last_event, record->head.last_event, add_event, record);
    TRY(journal_leave(auditor->journal, NULL));
    record->head.previous = previous.hash;
    g_autofree char *name = g_strdup_printf("commit %zu in the journal", index + 1);
    TRY(note_damage(auditor, name,
                    known ? record_check_link(record, &previous) : error_posix(ENOENT)));
    return known && auditor->store && record->head.state == RECORD_DONE
               ? check_stored_record(auditor, &record->head)
               : NULL;
}

static struct error *check_chain(struct auditor *auditor, const char *wanted)
{
    struct record_head head, each;
    int64_t highest = 0;
    if (auditor->store)
        TRY(ledger_highest(auditor->store, &highest));
    bool found = !wanted;
    journal_enter(auditor->journal);
    record_head_get(auditor->journal, 0, &head);
    for (int64_t number = head.number; number > 0 && !found; number--)
        found =
            record_head_get(auditor->journal, number, &each) && g_str_equal(each.hash.hex, wanted);
    TRY(journal_leave(auditor->journal, NULL));
    if (!found)
        add_finding(auditor, "missing", wanted,
                    "no record has this hash: the chain was rewritten or shortened");
    /* A follower, or a reader of the bare store, may be one commit behind. */
    g_autofree char *key = ledger_record_key(highest);
    if (highest > head.number + 1)
        add_finding(auditor, "unknown", key, "the journal ends before it");
    return pool_for(auditor->pool, head.number, check_commit, auditor);
}

struct folder {
    struct auditor *auditor;
    GPtrArray *places;
    GHashTable *listed;
    struct place_watch *watch;
};

static struct error *check_directory(struct auditor *auditor, const struct place *directory);

static struct error *compare_file(const struct folder *folder, const struct place *place,
                                  const char **what)
{
    struct auditor *auditor = folder->auditor;
    const struct store_item *listed = g_hash_table_lookup(folder->listed, path_name(place->path));
    struct store_item found, expected = item_of_place(place);
    struct version version;
    struct sha256 hash;
    if (listed && !stamp_is_coarse(&listed->stamp))
        found = *listed;
    else
        TRY(store_look(auditor->store, place->path, &found));
    journal_enter(auditor->journal);
    version_get(auditor->journal, place->version, &version);
    TRY(journal_leave(auditor->journal, NULL));
    bool same = store_same_file(&expected, &found);
    /* The hash outranks the stamp, which copying a store changes. */
    if (auditor->deep && *version.sha256.hex && found.type == STORE_FILE) {
        TRY(hash_on_store(auditor->store, place->path, &hash));
        same = g_str_equal(hash.hex, version.sha256.hex);
    }
    *what = same ? NULL : found.type == STORE_NOTHING ? "missing" : "changed";
    return NULL;
}

/* A name that a running commit touches proves nothing. */
static struct error *report_unless_busy(const struct folder *folder, const char *what,
                                        const char *path)
{
    journal_enter(folder->auditor->journal);
    bool busy = folder->watch->spoiled ||
                g_hash_table_contains(folder->watch->spoiled_names, path_name(path));
    TRY(journal_leave(folder->auditor->journal, NULL));
    if (what && !busy)
        add_finding(folder->auditor, what, path, NULL);
    return NULL;
}

static struct error *check_place(void *context, size_t index)
{
    const struct folder *folder = context;
    const struct place *place = folder->places->pdata[index];
    const char *what = NULL;
    if (place->kind == PLACE_DIRECTORY)
        return g_str_equal(place->path, STORE_STAGE) ? NULL
                                                     : check_directory(folder->auditor, place);
    TRY(error_ignore(compare_file(folder, place, &what), ERROR_ABSENT));
    return report_unless_busy(folder, what, place->path);
}

static struct error *compare_directory(struct folder *folder, const char *path, bool complete)
{
    g_autoptr(GPtrArray) entries = NULL;
    g_autoptr(GHashTable) listed = folder->listed = g_hash_table_new(g_str_hash, g_str_equal);
    TRY(error_ignore(store_list(folder->auditor->store, path, &entries), ERROR_ABSENT));
    for (unsigned i = 0; entries && i < entries->len; i++) {
        struct store_entry *entry = entries->pdata[i];
        g_hash_table_insert(listed, entry->name, &entry->item);
    }
    TRY(pool_for(folder->auditor->pool, folder->places->len, check_place, folder));
    FOR_EACH(struct place, place, folder->places)
        g_hash_table_remove(listed, path_name(place->path));
    g_autoptr(GList) unknown = complete ? g_hash_table_get_keys(listed) : NULL;
    for (const GList *link = unknown; link; link = link->next) {
        g_autofree char *name = path_join(path, link->data);
        TRY(report_unless_busy(folder, path_within(name, STORE_META) ? NULL : "unknown", name));
    }
    return NULL;
}

static struct error *check_directory(struct auditor *auditor, const struct place *directory)
{
    struct node node;
    journal_enter(auditor->journal);
    node_get(auditor->journal, directory->ino, &node);
    g_autoptr(GPtrArray) places = places_in(auditor->journal, directory->path);
    struct folder folder = {auditor, places, NULL,
                            place_watch_begin(auditor->journal, directory->path)};
    struct error *error = journal_leave(auditor->journal, NULL);
    error = error ? error : compare_directory(&folder, directory->path, node.listed);
    journal_enter(auditor->journal);
    place_watch_end(auditor->journal, folder.watch);
    return journal_leave(auditor->journal, error);
}

struct error *audit(struct journal *journal, struct store *store, bool deep, const char *head,
                    json_t *findings)
{
    struct auditor auditor = {
        journal, store, deep, pool_new(store ? store->connections : 1), PTHREAD_MUTEX_INITIALIZER,
        findings};
    struct error *error = check_chain(&auditor, head);
    if (!error && store)
        error = check_directory(&auditor, &(struct place){.path = "", .ino = ROOT_INO});
    pool_free(auditor.pool);
    return error;
}
