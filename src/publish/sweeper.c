#include "publish/sweeper.h"

#include "base/log.h"
#include "base/scope.h"
#include "journal/damage.h"
#include "journal/doubts.h"
#include "journal/places.h"
#include "journal/uploads.h"
#include "publish/resume.h"
#include "remote/records.h"
#include "remote/scratch.h"
#include "remote/snapshot_flags.h"
#include "remote/trash.h"
#include "store/clock.h"

#define SWEEP_INTERVAL (6 * 3600 * SECOND)
#define LONGEST_TRIAL (3600 * SECOND)
#define DEEPEST_TRIAL 2 /* levels of directories */

struct sweeper {
    const struct publish_parts *parts;
    GPtrArray *old_scratch; /* keys that an earlier process has left */
    atomic_llong due, vouched_time;
    atomic_uint requested, served; /* counts */
    unsigned swept;                /* `requested` as the latest complete sweep began */
    atomic_bool has_run, any_writer;
    pthread_mutex_t lock;
    struct error *failure;
};

struct error *sweeper_new(const struct publish_parts *parts, struct sweeper **result)
{
    struct sweeper *self = *result = NEW(struct sweeper, parts, .lock = PTHREAD_MUTEX_INITIALIZER);
    journal_enter(self->parts->journal);
    self->old_scratch = scratch_remembered(self->parts->journal);
    return journal_leave(self->parts->journal, NULL);
}

void sweeper_free(struct sweeper *self)
{
    g_ptr_array_unref(self->old_scratch);
    error_free(self->failure);
    g_free(self);
}

bool sweeper_has_run(const struct sweeper *self)
{
    return self->has_run;
}

int64_t sweeper_due(const struct sweeper *self)
{
    return self->served == self->requested ? self->due : 0;
}

void sweeper_request(struct sweeper *self, bool any_writer)
{
    if (any_writer)
        self->any_writer = true;
    self->requested++;
}

void sweeper_vouch_for_clock(struct sweeper *self)
{
    self->vouched_time = clock_wall();
}

/* A clock that has jumped ahead looks like time that has passed, so the store's must agree. */
int64_t sweeper_now(const struct sweeper *self)
{
    int64_t agreed = MAX(store_clock_now(self->parts->store).latest, self->vouched_time);
    return MIN(clock_wall(), agreed);
}

void sweeper_conclude(struct sweeper *self, const struct error *failure)
{
    LOCKED(&self->lock);
    error_free(self->failure);
    self->failure = error_copy(failure);
    self->served = self->swept;
}

struct error *sweeper_check(struct sweeper *self)
{
    LOCKED(&self->lock);
    return sweeper_due(self)
               ? error_copy(self->failure)
               : error_new(ERROR_RETRYABLE, "the store has failed, and not all is deleted "
                                            "yet: see stagefs status, and try again");
}

struct removal {
    struct store *store;
    GPtrArray *keys;
};

static struct error *remove_tree(struct store *store, const char *key, unsigned depth)
{
    g_autoptr(GPtrArray) entries = NULL;
    TRY(store_list(store, key, &entries));
    FOR_EACH(struct store_entry, entry, entries) {
        g_autofree char *path = path_join(key, entry->name);
        TRY(entry->item.type == STORE_DIRECTORY && depth > 1 ? remove_tree(store, path, depth - 1)
                                                             : store->ops->remove(store, path));
    }
    return store->ops->rmdir(store, key);
}

/* The key of a directory ends in a slash. What cannot be deleted now is left to the next sweep. */
static struct error *remove_key(void *context, size_t index)
{
    const struct removal *removal = context;
    struct store *store = removal->store;
    const char *key = removal->keys->pdata[index];
    g_autofree char *directory = g_str_has_suffix(key, "/") ? g_path_get_dirname(key) : NULL;
    struct error *error =
        directory ? remove_tree(store, directory, DEEPEST_TRIAL) : store->ops->remove(store, key);
    log_error(LOG_INFO, error_ignore(error, ERROR_ABSENT));
    return NULL;
}

static struct error *remove_keys(struct remote *remote, GPtrArray *keys)
{
    return pool_for(remote->workers, keys->len, remove_key, &(struct removal){remote->store, keys});
}

struct error *sweep_after_commit(const struct publish_parts *parts, const struct record *record)
{
    struct journal *journal = parts->journal;
    g_autoptr(GHashTable) packs = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) keys = g_ptr_array_new_with_free_func(g_free);
    bool gathered = false;
    FOR_EACH(struct step, step, record->steps) {
        gathered |= step->phase == PHASE_GATHER;
        if (step->from && step->from->kind == PLACE_PACKED)
            g_hash_table_add(packs, place_key(step->from));
    }
    g_autofree const char **names = (const char **)g_hash_table_get_keys_as_array(packs, NULL);
    journal_enter(journal);
    for (const char **pack = names; *pack; pack++)
        if (!pack_has_members(journal, *pack))
            g_ptr_array_add(keys, g_strdup(*pack));
    TRY(journal_leave(journal, NULL));
    log_error(LOG_INFO, resume_clear_abandoned(parts, false));
    /* The note that the commit is done must last before the one that it replaces goes. */
    AUTO_ERROR *unflushed = gathered ? store_flush(parts->store) : NULL;
    if (gathered)
        g_ptr_array_add(keys, records_note_key(&record->head, NOTE_GATHERED));
    return unflushed ? NULL : remove_keys(parts->remote, keys);
}

/* Whether anybody may still be using a name in staging that the mirror does not have.
 *
 * A trial that lost its file would fail, or draw a wrong conclusion about the store, and it may be
 * that of `doctor` or of a mount which is starting. Another writer's files may be all that is left
 * of what it had not published, so they stay unless the user says otherwise. Nothing of this
 * process is under way before its first sweep. */
static bool may_be_in_use(const struct sweeper *self, const struct store_entry *entry,
                          bool any_writer)
{
    bool of_trial = g_str_has_prefix(entry->name, STORE_SCRATCH);
    const char *name = entry->name + (of_trial ? strlen(STORE_SCRATCH) : 0);
    if (of_trial &&
        entry->item.mtime < store_clock_now(self->parts->store).earliest - LONGEST_TRIAL)
        return false;
    if (!g_str_has_prefix(name, self->parts->remote->writer))
        return !any_writer && !g_str_has_prefix(entry->name, "gathered-");
    return self->has_run &&
           (of_trial || strstr(name, "-piece-") || g_str_has_suffix(name, "-checkpoint"));
}

/* With the journal's lock. Gives the key to delete, or NULL. */
static char *leftover_key(const struct sweeper *self, const struct store_entry *entry,
                          bool any_writer)
{
    g_autofree char *path = path_join(STORE_STAGE, entry->name);
    if (g_str_has_prefix(entry->name, STORE_KEPT) || may_be_in_use(self, entry, any_writer))
        return NULL;
    /* Another writer could rename its emptied directory, and take that for a record. */
    bool is_own_record = g_str_has_suffix(entry->name, STORE_RECORD) &&
                         g_str_has_prefix(entry->name, self->parts->remote->writer);
    if (entry->item.type == STORE_DIRECTORY && store_has(self->parts->store, STORE_DIRECTORIES) &&
        (g_str_has_prefix(entry->name, STORE_SCRATCH) || is_own_record))
        return g_strconcat(path, "/", NULL);
    g_autoptr(place_t) place = place_get(self->parts->journal, path);
    place = place ?: upload_get(self->parts->journal, path);
    return entry->item.type == STORE_FILE && !place &&
                   !pack_has_members(self->parts->journal, path) &&
                   !doubted_has_spare(self->parts->journal, path)
               ? g_steal_pointer(&path)
               : NULL;
}

static struct error *find_leftovers(const struct sweeper *self, bool any_writer, GPtrArray *keys)
{
    g_autoptr(GPtrArray) entries = NULL;
    TRY(error_ignore(store_list(self->parts->store, STORE_STAGE, &entries), ERROR_ABSENT));
    journal_enter(self->parts->journal);
    /* A piece whose row the journal has lost is the only copy of its bytes. */
    g_autofree char *damaged = journal_damaged_copy(self->parts->journal);
    for (unsigned i = 0; entries && !damaged && i < entries->len; i++) {
        char *key = leftover_key(self, entries->pdata[i], any_writer);
        if (key)
            g_ptr_array_add(keys, key);
    }
    return journal_leave(self->parts->journal, NULL);
}

static struct error *sweep(struct sweeper *self, bool any_writer)
{
    g_autoptr(GPtrArray) keys = g_ptr_array_new_with_free_func(g_free);
    TRY(find_leftovers(self, any_writer, keys));
    /* A writer that was replaced before its listing would take its successor's files for waste. */
    if (keys->len > 0)
        TRY(remote_confirm_volume(self->parts->remote, false));
    TRY(trash_empty(self->parts->remote->trash));
    FOR_EACH(char, key, self->old_scratch)
        log_error(LOG_INFO, sweep_scratch(self->parts->remote, key));
    g_ptr_array_set_size(self->old_scratch, 0);
    TRY(remove_keys(self->parts->remote, keys));
    log_error(LOG_INFO, resume_clear_abandoned(self->parts, true));
    if (store_has(self->parts->store, STORE_KEEPS_VERSIONS))
        log_error(LOG_INFO, self->parts->store->ops->drop_versions(self->parts->store, NULL));
    log_error(LOG_INFO, snapshot_flags_tidy(self->parts->remote));
    return NULL;
}

struct error *sweeper_run(struct sweeper *self)
{
    unsigned requested = self->requested;
    bool any_writer = atomic_exchange(&self->any_writer, false);
    struct error *error = sweep(self, any_writer);
    if (error) {
        sweeper_request(self, any_writer);
        return error;
    }
    self->due = clock_steady() + SWEEP_INTERVAL;
    self->swept = requested;
    self->has_run = true;
    return NULL;
}

struct error *sweeper_list(const struct sweeper *self, bool any_writer, GPtrArray *names)
{
    TRY(find_leftovers(self, any_writer, names));
    journal_enter(self->parts->journal);
    g_autoptr(GPtrArray) uploads = uploads_abandoned(self->parts->journal, true);
    TRY(journal_leave(self->parts->journal, NULL));
    FOR_EACH(struct place, upload, uploads)
        g_ptr_array_add(names, upload->upload
                                   ? g_strconcat("an unfinished upload of ", upload->target, NULL)
                                   : g_strdup(upload->path));
    return NULL;
}
