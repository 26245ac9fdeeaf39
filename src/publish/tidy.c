/* Deleting outside of a commit's steps: leftovers, and files on a store too full for a record. */
#include "journal/operations.h"
#include "journal/scratch.h"
#include "publish/fencing.h"
#include "publish/run.h"
#include "store/clock.h"

#define LONGEST_TRIAL (3600 * SECOND)

struct removal {
    struct publisher *publisher;
    GPtrArray *items;
};

static struct error *remove_key(void *context, size_t index)
{
    const struct removal *removal = context;
    struct store *store = removal->publisher->store;
    const char *key = removal->items->pdata[index];
    g_autofree char *parent = path_parent(key);
    struct error *error = error_ignore(store->ops->remove(store, key), ERROR_ABSENT);
    if (!error && store_has(store, STORE_DIRECTORIES) &&
        g_str_has_prefix(parent, STORE_STAGE "/" STORE_SCRATCH))
        error = store->ops->rmdir(store, parent);
    log_error(LOG_INFO, error);
    return NULL;
}

static void remove_keys(struct publisher *publisher, GPtrArray *keys)
{
    error_free(
        pool_for(publisher->workers, keys->len, remove_key, &(struct removal){publisher, keys}));
}

void remove_spent_files(struct publisher *publisher, const struct record *record)
{
    g_autoptr(GHashTable) packs = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) keys = g_ptr_array_new_with_free_func(g_free);
    bool gathered = false;
    journal_enter(publisher->journal);
    FOR_EACH(struct step, step, record->steps) {
        gathered |= step->phase == PHASE_GATHER;
        publisher->replan |=
            step->op == STEP_DELETE && step->outcome == STEP_DONE && publisher->store_was_full;
        if (!step->from || step->from->kind != PLACE_PACKED)
            continue;
        g_autofree char *pack = place_key(step->from);
        if (g_hash_table_add(packs, g_strdup(pack)) && !pack_has_members(publisher->journal, pack))
            g_ptr_array_add(keys, g_steal_pointer(&pack));
    }
    AUTO_ERROR *error = journal_leave(publisher->journal, NULL);
    /* The note that the commit is done must last before the one that it replaces goes. */
    if (gathered && !error && !(error = store_flush(publisher->store)))
        g_ptr_array_add(keys, records_note_key(&record->head, NOTE_GATHERED));
    if (!error)
        remove_keys(publisher, keys);
}

/* A trial that lost its file would fail, or draw a wrong conclusion about the store. It may be that
 * of a mount which is starting, or of `doctor`. None of ours runs before our first sweep. */
static bool is_spent_scratch(const struct publisher *publisher, const struct store_entry *entry,
                             bool any_writer)
{
    if (!g_str_has_prefix(entry->name, STORE_SCRATCH))
        return false;
    bool ours = g_str_has_prefix(entry->name + strlen(STORE_SCRATCH), publisher->writer);
    return (ours ? !publisher->swept : any_writer) ||
           entry->item.mtime < store_clock_now(publisher->store).earliest - LONGEST_TRIAL;
}

/* Unless the user says so, another writer's files stay: they may be all that is left of what it had
 * not published. */
static bool is_leftover(struct publisher *publisher, const struct store_entry *entry,
                        const char *path, bool any_writer)
{
    bool ours = g_str_has_prefix(entry->name, publisher->writer);
    /* These two can be on their way without a place in the mirror. */
    bool coming = ours && publisher->swept &&
                  (strstr(entry->name, "-piece-") || g_str_has_suffix(entry->name, "-checkpoint"));
    bool wanted = g_str_has_prefix(entry->name, STORE_SCRATCH)
                      ? is_spent_scratch(publisher, entry, any_writer)
                      : ours || any_writer || g_str_has_prefix(entry->name, "gathered-");
    g_autoptr(place_t) place = place_get(publisher->journal, path);
    return wanted && !coming && entry->item.type == STORE_FILE && !place &&
           !pack_has_members(publisher->journal, path);
}

/* Gives keys, and places that describe uploads. */
static struct error *find_leftovers(struct publisher *publisher, bool any_writer, GPtrArray *keys,
                                    GPtrArray **uploads)
{
    g_autoptr(GPtrArray) entries = NULL;
    TRY(error_ignore(store_list(publisher->store, STORE_STAGE, &entries), ERROR_ABSENT));
    journal_enter(publisher->journal);
    for (unsigned i = 0; entries && i < entries->len; i++) {
        const struct store_entry *entry = entries->pdata[i];
        g_autofree char *path = path_join(STORE_STAGE, entry->name);
        if (is_leftover(publisher, entry, path, any_writer))
            g_ptr_array_add(keys, g_steal_pointer(&path));
        else if (entry->item.type == STORE_DIRECTORY &&
                 is_spent_scratch(publisher, entry, any_writer) &&
                 store_has(publisher->store, STORE_DIRECTORIES))
            g_ptr_array_add(keys, path_join(path, "file")); /* of the trial of renames */
    }
    *uploads = uploads_abandoned(publisher->journal);
    return journal_leave(publisher->journal, NULL);
}

struct error *publisher_remove_scratch(struct publisher *publisher, const char *key)
{
    struct store *store = publisher->store;
    g_autofree char *file = path_join(key, SCRATCH_FILE);
    TRY(error_ignore(store->ops->remove(store, file), ERROR_ABSENT));
    if (store_has(store, STORE_DIRECTORIES))
        TRY(error_ignore(store->ops->rmdir(store, key), ERROR_ABSENT));
    journal_enter(publisher->journal);
    scratch_forget(publisher->journal, key);
    return journal_leave(publisher->journal, NULL);
}

struct error *sweep_stage(struct publisher *publisher)
{
    g_autoptr(GPtrArray) keys = g_ptr_array_new_with_free_func(g_free), uploads = NULL;
    TRY(find_leftovers(publisher, atomic_exchange(&publisher->sweep_all, false), keys, &uploads));
    /* A writer that was replaced before its listing would take its successor's files for waste. */
    if (keys->len > 0)
        TRY(publisher_confirm_volume(publisher, false));
    TRY(trash_empty(publisher->store, publisher->writer));
    FOR_EACH(char, key, publisher->old_scratch)
        log_error(LOG_INFO, publisher_remove_scratch(publisher, key));
    g_ptr_array_set_size(publisher->old_scratch, 0);
    publisher->sweep_due = clock_steady() + SWEEP_INTERVAL;
    remove_keys(publisher, keys);
    FOR_EACH(struct place, upload, uploads)
        log_error(LOG_INFO, upload_abort(publisher, upload));
    return NULL;
}

struct error *publisher_find_garbage(struct publisher *publisher, bool any_writer,
                                     GPtrArray **garbage)
{
    g_autoptr(GPtrArray) uploads = NULL;
    *garbage = g_ptr_array_new_with_free_func(g_free);
    TRY(find_leftovers(publisher, any_writer, *garbage, &uploads));
    FOR_EACH(struct place, upload, uploads)
        g_ptr_array_add(*garbage, g_strconcat("an unfinished upload of ", upload->target, NULL));
    journal_enter(publisher->journal);
    g_autoptr(GPtrArray) spent = places_spent_by(publisher, clock_wall());
    FOR_EACH(struct place, place, spent)
        g_ptr_array_add(*garbage, g_strdup(place->path));
    return journal_leave(publisher->journal, NULL);
}

void publisher_plan_sweep(struct publisher *publisher, bool any_writer)
{
    publisher->vouched_time = clock_wall();
    publisher->sweep_all = any_writer;
    publisher->sweep_due = 0;
}

/* Only a file that was deleted, and not replaced, may go before its record. */
static bool is_plainly_deleted(struct publisher *publisher, const struct place *place)
{
    struct journal *journal = publisher->journal;
    g_autofree char *parent_path = path_parent(place->path);
    g_autoptr(place_t) parent = place_get(journal, parent_path);
    g_autofree char *successor =
        parent ? entry_name_for_stored(journal, parent->ino, path_name(place->path)) : NULL;
    return place->kind == PLACE_FILE && !successor && !tree_resolve(journal, place->path) &&
           !version_is_needed(publisher->journal, place->version, 0);
}

static struct error *delete_early(void *context, size_t index)
{
    const struct removal *removal = context;
    struct journal *journal = removal->publisher->journal;
    struct store *store = removal->publisher->store;
    struct place *place = removal->items->pdata[index];
    struct store_item found;
    TRY(store_look(store, place->path, &found));
    TRY(content_recognise(removal->publisher->content, place, place->path, &found));
    struct store_item expected = item_of_place(place);
    if (!store_same_file(&expected, &found))
        return NULL;
    /* With no commit under way, a successor waits for no lease. */
    TRY(publisher_confirm_volume(removal->publisher, false));
    g_autofree char *name = random_name(), *slot = trash_slot(removal->publisher, name);
    TRY(displaced_delete(&(struct run){.publisher = removal->publisher, .store = store}, slot,
                         place));
    journal_enter(journal);
    place_set_busy(journal, place->path, true);
    place_remove(journal, place->path);
    place_set_busy(journal, place->path, false);
    return journal_leave(journal, NULL);
}

struct error *relieve_full_store(struct publisher *publisher, bool *relieved)
{
    struct journal *journal = publisher->journal;
    g_autoptr(GPtrArray) doomed = places_new();
    journal_enter(journal);
    publisher->host.sweep(publisher->host.context);
    g_autoptr(GArray) inodes = backlog_inodes(journal);
    struct record_head head;
    record_head_get(journal, 0, &head);
    if (head.state == RECORD_PREPARED)
        record_head_get(journal, head.number - 1, &head);
    g_autoptr(GHashTable) bound = operations_inodes_after(journal, head.last_event);
    for (unsigned i = 0; i < inodes->len; i++) {
        struct node node;
        int64_t ino = g_array_index(inodes, int64_t, i);
        g_autoptr(GPtrArray) places =
            places_of_inode(journal, node_get(journal, ino, &node) ? 0 : ino);
        FOR_EACH(struct place, place, places)
            if (!g_hash_table_contains(bound, KEY(ino)) && is_plainly_deleted(publisher, place))
                g_ptr_array_add(doomed, place_copy(place));
    }
    TRY(journal_leave(journal, NULL));
    *relieved = doomed->len > 0;
    TRY(content_flush(publisher->content));
    return pool_for(publisher->workers, doomed->len, delete_early,
                    &(struct removal){publisher, doomed});
}
