#include "ops/scratch.h"

#include <errno.h>

#include "base/log.h"
#include "base/scope.h"
#include "journal/clones.h"
#include "journal/footprint.h"
#include "journal/places.h"
#include "journal/record.h"
#include "remote/scratch.h"
#include "tree/permissions.h"

void spots_add(json_t *spots, const char *directory, const char *name)
{
    json_t *spot = list_add(spots);
    field_put_text(spot, "directory", directory);
    field_put_text(spot, "name", name);
}

GHashTable *spots_directories(json_t *spots)
{
    GHashTable *keys = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    FOR_ITEMS(spot, spots)
        g_hash_table_add(keys, text_in(spot, "directory"));
    return keys;
}

/* With the journal's lock. What is deleted in a clone is deleted in the original by its commit. */
static char *original_of(struct journal *journal, const char *path)
{
    g_autoptr(GArray) ids = clone_ids(journal);
    for (unsigned i = 0; i < ids->len; i++) {
        struct clone clone;
        g_autofree char *location = clone_location(g_array_index(ids, int64_t, i));
        if (!path_within(path, location) ||
            !clone_get(journal, g_array_index(ids, int64_t, i), &clone))
            continue;
        g_autofree char *original = clone.path;
        const char *rest = path + strlen(location);
        return path_join(original, rest + (*rest == '/'));
    }
    return g_strdup(path);
}

/* The spots that lie apart from the first are where a file was before, or has its other names. */
static bool may_show(const struct task *task, const struct spot *first, const struct spot *spot)
{
    struct node directory;
    if (!task->guest || spot == first ||
        (!first->name && path_within(spot->directory, first->directory)))
        return true;
    return node_get(task->journal, tree_resolve(task->journal, spot->directory), &directory) &&
           guest_may_enter(task->journal, task->guest, directory.ino, WAY_TO_LIST) &&
           guest_may_enter(task->journal, task->guest, directory.ino, WAY_TO_CHANGE) &&
           guest_may(task->journal, task->guest, &directory, W_OK);
}

struct error *scratch_footprint(const struct task *task, const char *path, json_t *facts)
{
    struct journal *journal = task->journal;
    struct record_head head;
    json_t *list = put_list(facts, "spots");
    journal_enter(journal);
    record_head_get(journal, 0, &head);
    g_autofree char *original = original_of(journal, path);
    struct error *error = check_way(journal, task->guest, path, WAY_TO_LOOK)
                              ?: check_below(journal, task->guest, original, X_OK);
    if (!error && !g_str_equal(original, path))
        error = check_way(journal, task->guest, original, WAY_TO_LOOK);
    if (error)
        return journal_leave(journal, error);
    g_autoptr(GPtrArray) spots = footprint_of(journal, original);
    FOR_EACH(struct spot, spot, spots)
        if (may_show(task, spots->pdata[0], spot))
            spots_add(list, spot->directory, spot->name);
    field_put_text(facts, "original", original);
    field_put_text(facts, "volume", head.volume);
    g_autofree char *prefix = scratch_own_prefix(journal);
    field_put_text(facts, "scratch_prefix", prefix);
    field_put_flag(facts, "follows", task->read_only);
    field_put_flag(facts, "folds", store_has(task->store, STORE_FOLDS));
    field_put_flag(facts, "flat", !store_has(task->store, STORE_DIRECTORIES));
    field_put_flag(facts, "caches", store_may_cache_names(task->store));
    if (!task->guest || *task->store->name == '/') /* an address is not needed */
        field_put_text(facts, "store", task->store->name);
    return journal_leave(journal, NULL);
}

struct scratch {
    const struct task *task;
    char *path, *name;
    GPtrArray *keys; /* one for each spot */
    bool *found;
    bool busy, made;
};

/* Spots are keys on the store, so only the footprint can tell whether they are in a view. */
static struct error *check_spots(const struct task *task, const char *path, json_t *spots)
{
    json_auto_t *facts = json_object();
    TRY(scratch_footprint(task, path, facts));
    g_autoptr(GHashTable) own = spots_directories(json_object_get(facts, "spots"));
    bool too_many =
        task->guest && json_array_size(spots) > json_array_size(json_object_get(facts, "spots"));
    FOR_ITEMS(spot, spots) {
        g_autofree char *directory = text_in(spot, "directory");
        if (too_many || !directory || !g_hash_table_contains(own, directory))
            return error_new(ERROR_BEING_MOVED, "/%s has moved on the store meanwhile", path);
    }
    return NULL;
}

struct error *scratch_new(const struct task *task, const char *path, json_t *spots,
                          const char *name, struct scratch **result)
{
    if (!name || !path_name_is_safe(name) || !g_str_has_prefix(name, SCRATCH_PREFIX))
        return error_new(ERROR_USAGE, "the request has no valid scratch name");
    if (task->views)
        TRY(check_spots(task, path, spots));
    struct scratch *scratch = *result =
        NEW(struct scratch, task, g_strdup(path), g_strdup(name),
            g_ptr_array_new_with_free_func(g_free), .found = g_new0(bool, json_array_size(spots)));
    for (size_t i = 0; i < json_array_size(spots); i++) {
        g_autofree char *directory = text_in(json_array_get(spots, i), "directory");
        g_ptr_array_add(scratch->keys, path_join(directory ? directory : "", name));
        if (!path_is_safe(scratch->keys->pdata[i]))
            return error_new(ERROR_USAGE, "the request has no valid scratch name");
    }
    return NULL;
}

/* A listing must not take an entry for a user's directory. */
static struct error *set_busy(struct scratch *scratch, bool busy)
{
    scratch->busy = busy;
    journal_enter(scratch->task->journal);
    FOR_EACH(char, key, scratch->keys)
        place_set_busy(scratch->task->journal, key, busy);
    return journal_leave(scratch->task->journal, NULL);
}

static struct error *remove_one(void *context, size_t index)
{
    const struct scratch *scratch = context;
    log_error(LOG_WARNING, sweep_scratch(scratch->task->remote, scratch->keys->pdata[index]));
    return NULL;
}

void scratch_free(struct scratch *scratch)
{
    if (!scratch)
        return;
    if (scratch->made)
        log_error(LOG_WARNING, task_for(scratch->task, scratch->keys->len, remove_one, scratch));
    if (scratch->busy)
        log_error(LOG_WARNING, set_busy(scratch, false));
    g_free(scratch->path);
    g_ptr_array_unref(scratch->keys);
    g_free(scratch->name);
    g_free(scratch->found);
    g_free(scratch);
}

/* A directory that the store does not have yet holds nothing that could be lost. */
static struct error *make_one(void *context, size_t index)
{
    const struct scratch *scratch = context;
    struct store *store = scratch->task->store;
    g_autofree char *file = path_join(scratch->keys->pdata[index], SCRATCH_FILE);
    struct store_source empty = store_source_from_memory("", 0);
    struct error *error = store_has(store, STORE_DIRECTORIES)
                              ? store->ops->mkdir(store, scratch->keys->pdata[index])
                              : NULL;
    error = error_ignore(error, ERROR_CONFLICT); /* from an earlier attempt */
    return error ? error_ignore(error, ERROR_ABSENT)
                 : store->ops->put(store, file, &empty, NULL, NULL);
}

static struct error *make_all(void *context)
{
    const struct scratch *scratch = context;
    return task_for(scratch->task, scratch->keys->len, make_one, context);
}

/* A guest gets entries only where they could delete what is there. */
static struct error *check_may_make(const struct scratch *scratch)
{
    const struct task *task = scratch->task;
    if (!task->guest)
        return NULL;
    g_autofree char *original = original_of(task->journal, scratch->path);
    return check_may_place(task->journal, task->guest, original, NULL)
               ?: check_below(task->journal, task->guest, original, W_OK | X_OK);
}

struct error *scratch_make(struct scratch *scratch)
{
    const struct task *task = scratch->task;
    struct publish_status status = publisher_status(task->publisher);
    g_free(status.problem);
    if (task->read_only || status.fenced)
        return error_system(EROFS, "write to %s", task->store->name);
    journal_enter(task->journal);
    FOR_EACH(char, key, scratch->keys)
        scratch_remember(task->journal, key);
    TRY(journal_leave(task->journal, check_may_make(scratch)));
    scratch->made = true;
    TRY(set_busy(scratch, true));
    return task_persist(task, make_all, scratch);
}

static struct error *find_one(void *context, size_t index)
{
    const struct scratch *scratch = context;
    struct store *store = scratch->task->store;
    struct store_item item;
    g_autofree char *key = path_join(scratch->keys->pdata[index],
                                     store_has(store, STORE_DIRECTORIES) ? "" : SCRATCH_FILE);
    TRY(store_look(store, key, &item));
    scratch->found[index] = item.type != STORE_NOTHING;
    return NULL;
}

static struct error *find_all(void *context)
{
    const struct scratch *scratch = context;
    return task_for(scratch->task, scratch->keys->len, find_one, context);
}

struct error *scratch_find(struct scratch *scratch, json_t *spots, json_t *shown, json_t *found)
{
    struct journal *journal = scratch->task->journal;
    TRY(set_busy(scratch, true));
    TRY(task_persist(scratch->task, find_all, scratch));
    for (size_t i = 0; i < scratch->keys->len; i++)
        if (scratch->found[i])
            json_array_append(found, json_array_get(spots, i));
    journal_enter(journal);
    FOR_ITEMS(spot, shown) {
        g_autofree char *directory = text_in(spot, "directory"),
                        *path = g_canonicalize_filename(directory ? directory : "", "/");
        int64_t ino = tree_resolve(journal, path + 1);
        if (entry_find(journal, ino, scratch->name) &&
            guest_may_enter(journal, scratch->task->guest, ino, WAY_TO_LOOK))
            json_array_append(found, spot);
    }
    return journal_leave(journal, NULL);
}
