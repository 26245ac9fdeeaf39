/* The daemon's half of telling a source from its copy; see cli/apart.c. A spot is a JSON object
 * with "directory", a key on the store, and "name" if only one name in it counts. */
#include "journal/scratch.h"
#include "publish/sweeper.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/pool.h"
#include "base/scope.h"
#include "control/request.h"
#include "journal/clones.h"
#include "journal/footprint.h"
#include "journal/record.h"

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

struct error *handle_footprint(struct request *request)
{
    struct journal *journal = request->volume->journal;
    struct record_head head;
    g_autofree char *path = NULL;
    TRY(request_path(request, &path));
    json_t *list = json_array();
    json_object_set_new(request->reply, "spots", list);
    journal_enter(journal);
    record_head_get(journal, 0, &head);
    g_autofree char *original = original_of(journal, path);
    g_autoptr(GPtrArray) spots = footprint_of(journal, original);
    FOR_EACH(struct spot, spot, spots) {
        json_t *item = json_object();
        field_put_text(item, "directory", spot->directory);
        field_put_text(item, "name", spot->name);
        json_array_append_new(list, item);
    }
    field_put_text(request->reply, "original", original);
    field_put_text(request->reply, "volume", head.volume);
    field_put_flag(request->reply, "follows", request->volume->config->read_only);
    field_put_flag(request->reply, "folds", store_has(request->volume->store, STORE_FOLDS));
    field_put_flag(request->reply, "flat", !store_has(request->volume->store, STORE_DIRECTORIES));
    field_put_text(request->reply, "store", request->volume->store->name);
    return journal_leave(journal, NULL);
}

struct scratch {
    struct volume *volume;
    GPtrArray *keys; /* one for each spot */
    bool *found;
};

static void scratch_clear(struct scratch *scratch)
{
    g_ptr_array_unref(scratch->keys);
    g_free(scratch->found);
}

static struct error *scratch_parse(const struct request *request, struct scratch *scratch)
{
    size_t count = json_array_size(json_object_get(request->fields.object, "spots"));
    *scratch = (struct scratch){request->volume, g_ptr_array_new_with_free_func(g_free),
                                g_new0(bool, count)};
    g_autofree char *name = field_text(request->fields, "name");
    for (size_t i = 0; i < count; i++) {
        g_autofree char *directory =
            field_text(field_element(request->fields, "spots", i), "directory");
        g_ptr_array_add(scratch->keys, path_join(directory ? directory : "", name ? name : ""));
        if (!path_is_safe(scratch->keys->pdata[i]) ||
            !g_str_has_prefix(path_name(scratch->keys->pdata[i]), SCRATCH_PREFIX))
            return error_new(ERROR_USAGE, "the request has no valid scratch name");
    }
    return NULL;
}

static struct error *for_each_key(struct scratch *scratch, struct error *(*run)(void *, size_t))
{
    struct pool *pool = pool_new(scratch->volume->store->connections);
    struct error *error = pool_for(pool, scratch->keys->len, run, scratch);
    pool_free(pool);
    return error;
}

/* Waits for a store that is down, for as long as the request may. */
static struct error *persist(const struct request *request, struct scratch *scratch,
                             struct error *(*run)(void *, size_t))
{
    for (unsigned attempt = 0;; attempt++) {
        AUTO_ERROR *error = for_each_key(scratch, run);
        AUTO_ERROR *end = request_check(request);
        if (!error_is(error, ERROR_RETRYABLE) || end)
            return g_steal_pointer(&error);
        int64_t pause = clock_backoff(attempt);
        g_usleep(MIN(pause, SECOND) / 1000);
    }
}

/* A listing must not take it for a user's directory. */
static void set_busy(const struct scratch *scratch, bool busy)
{
    journal_enter(scratch->volume->journal);
    FOR_EACH(char, key, scratch->keys)
        place_set_busy(scratch->volume->journal, key, busy);
    error_free(journal_leave(scratch->volume->journal, NULL));
}

/* A directory that the store does not have yet holds nothing that could be lost. */
static struct error *make_one(void *context, size_t index)
{
    const struct scratch *scratch = context;
    struct store *store = scratch->volume->store;
    g_autofree char *file = path_join(scratch->keys->pdata[index], SCRATCH_FILE);
    struct store_source empty = store_source_from_memory("", 0);
    struct error *error = store_has(store, STORE_DIRECTORIES)
                              ? store->ops->mkdir(store, scratch->keys->pdata[index])
                              : NULL;
    error = error_ignore(error, ERROR_CONFLICT); /* from an earlier attempt */
    return error ? error_ignore(error, ERROR_ABSENT)
                 : store->ops->put(store, file, &empty, NULL, NULL);
}

static struct error *remove_one(void *context, size_t index)
{
    const struct scratch *scratch = context;
    log_error(LOG_WARNING, sweep_scratch(scratch->volume->remote, scratch->keys->pdata[index]));
    return NULL;
}

/* The entries last as long as the client keeps this request open. */
struct error *handle_scratch_make(struct request *request)
{
    __attribute__((cleanup(scratch_clear))) struct scratch scratch;
    TRY(scratch_parse(request, &scratch));
    struct publish_status status = publisher_status(request->volume->publisher);
    g_free(status.problem);
    if (request->volume->config->read_only || status.fenced)
        return error_system(EROFS, "write to %s", request->volume->store->name);
    journal_enter(request->volume->journal);
    FOR_EACH(char, key, scratch.keys)
        scratch_remember(request->volume->journal, key);
    TRY(journal_leave(request->volume->journal, NULL));
    set_busy(&scratch, true);
    struct error *error = persist(request, &scratch, make_one);
    error = error ? error : channel_send(&request->channel, json_pack("{si}", "exit", EXIT_DONE));
    if (!error)
        channel_await_close(&request->channel);
    error_free(for_each_key(&scratch, remove_one));
    set_busy(&scratch, false);
    return error;
}

static struct error *find_one(void *context, size_t index)
{
    const struct scratch *scratch = context;
    struct store *store = scratch->volume->store;
    struct store_item item;
    g_autofree char *key = path_join(scratch->keys->pdata[index],
                                     store_has(store, STORE_DIRECTORIES) ? "" : SCRATCH_FILE);
    TRY(store_look(store, key, &item));
    scratch->found[index] = item.type != STORE_NOTHING;
    return NULL;
}

/* The spots under "shown" have paths in the tree for their directories. */
static struct error *find_in_tree(const struct request *request, json_t *found)
{
    struct journal *journal = request->volume->journal;
    g_autofree char *name = field_text(request->fields, "name");
    journal_enter(journal);
    for (size_t i = 0; i < json_array_size(json_object_get(request->fields.object, "shown")); i++) {
        struct fields spot = field_element(request->fields, "shown", i);
        g_autofree char *directory = field_text(spot, "directory"),
                        *path = g_canonicalize_filename(directory ? directory : "", "/");
        if (name && entry_find(journal, tree_resolve(journal, path + 1), name))
            json_array_append(found, spot.object);
    }
    return journal_leave(journal, NULL);
}

/* Answers with the spots that have the entry. */
struct error *handle_scratch_find(struct request *request)
{
    __attribute__((cleanup(scratch_clear))) struct scratch scratch;
    TRY(scratch_parse(request, &scratch));
    set_busy(&scratch, true);
    struct error *error = persist(request, &scratch, find_one);
    set_busy(&scratch, false);
    json_t *found = json_array();
    for (size_t i = 0; i < scratch.keys->len; i++)
        if (scratch.found[i])
            json_array_append(found, field_element(request->fields, "spots", i).object);
    json_object_set_new(request->reply, "spots", found);
    return error ? error : find_in_tree(request, found);
}
