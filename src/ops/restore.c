/* Requests about the past. They are served here because the daemon has the store's credentials. */
#include "control/restore.h"
#include "base/path.h"
#include "base/pool.h"
#include "base/scope.h"
#include "control/batch_text.h"
#include "journal/unrecorded.h"
#include "ops/replay.h"

/* The client removes the directory. */
struct error *handle_replay(struct request *request)
{
    g_autofree char *directory = NULL;
    TRY(replay(request->volume->journal, request->volume->store,
               field_number(request->fields, "commit", 1, INT64_MAX), &directory));
    field_put_text(request->reply, "directory", directory);
    return NULL;
}

static void list_obstacle(struct request *request, const char *what, const char *path)
{
    json_t *line = json_pack("{ss}", "what", what);
    field_put_text(line, "path", path);
    json_array_append_new(json_object_get(request->reply, "changes"), line);
}

static struct error *refuse_unrecorded(struct request *request, struct journal *past,
                                       const char *path)
{
    journal_enter(past);
    g_autoptr(GPtrArray) paths = unrecorded_paths(past, path);
    TRY(journal_leave(past, NULL));
    if (paths->len == 0)
        return NULL;
    FOR_EACH(char, name, paths)
        list_obstacle(request, "parked", name);
    return error_new(ERROR_NO_LONGER_THERE,
                     "nothing is restored, since the store did not have the content of %u paths "
                     "then: choose another moment, or restore other paths",
                     paths->len);
}

/* The files to be restored that rest on one object in the attic or in staging. */
struct kept {
    struct request *request;
    GPtrArray *paths, *places;
    bool *gone;
};

/* With the journal's lock. */
static void collect_kept(const struct kept *kept, int64_t ino, const char *path)
{
    struct journal *journal = kept->request->volume->journal;
    struct node node;
    node_get(journal, ino, &node);
    g_autoptr(GPtrArray) places = places_of_version(journal, node.version),
                         entries = entries_in(journal, S_ISDIR(node.mode) ? ino : 0, "", -1);
    const struct place *only = node.version && places->len == 1 ? places->pdata[0] : NULL;
    if (only && only->kind == PLACE_FILE && path_within(only->path, STORE_META)) {
        g_ptr_array_add(kept->paths, g_strconcat("/", path, NULL));
        g_ptr_array_add(kept->places, place_copy(only));
    }
    FOR_EACH(struct entry, entry, entries) {
        g_autofree char *below = path_join(path, entry->name);
        collect_kept(kept, entry->ino, below);
    }
}

static struct error *look_for_kept(void *context, size_t index)
{
    const struct kept *kept = context;
    const struct volume *volume = kept->request->volume;
    const struct place *place = kept->places->pdata[index];
    struct store_item found;
    TRY(request_check(kept->request));
    enum content_location location;
    TRY(content_locate(volume->content, place->version, &location));
    if (location != CONTENT_REMOTE)
        return NULL;
    journal_enter(volume->journal);
    struct place_watch *watch = place_watch_begin(volume->journal, place->path);
    g_autoptr(place_t) still = place_get(volume->journal, place->path);
    struct error *error = journal_leave(volume->journal, NULL);
    error = error ? error : store_look(volume->store, place->path, &found);
    journal_enter(volume->journal);
    kept->gone[index] = !error && still && !watch->spoiled &&
                        (found.type != STORE_FILE || found.size != place->size);
    place_watch_end(volume->journal, watch);
    return journal_leave(volume->journal, error);
}

/* Nothing lists the attic, so the journal does not know what has vanished from it. If the store
 * cannot be asked, the restore goes on, and its commit finds out. */
static struct error *refuse_vanished(struct request *request, const char *path, int64_t clone,
                                     GPtrArray *missing)
{
    struct journal *journal = request->volume->journal;
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free), places = places_new();
    struct kept kept = {request, paths, places, NULL};
    journal_enter(journal);
    collect_kept(&kept, entry_find(journal, clone, "item"), path);
    TRY(journal_leave(journal, NULL));
    g_autofree bool *gone = kept.gone = g_new0(bool, paths->len);
    struct pool *pool = pool_new(request->volume->store->connections);
    error_free(pool_for(pool, paths->len, look_for_kept, &kept));
    pool_free(pool);
    for (unsigned i = 0; i < paths->len; i++)
        if (gone[i])
            g_ptr_array_add(missing, g_strdup(paths->pdata[i]));
    return missing->len == 0
               ? NULL
               : error_new(ERROR_NO_LONGER_THERE,
                           "nothing is restored, since the content of %u paths has vanished from "
                           "the store: stagefs verify names it",
                           missing->len);
}

static struct error *import_past(struct request *request, const char *path, int64_t clone,
                                 enum restore_way *way)
{
    struct volume *volume = request->volume;
    g_autofree char *moment = field_text(request->fields, "at"), *directory = NULL;
    g_autoptr(GPtrArray) missing = g_ptr_array_new_with_free_func(g_free);
    struct journal *past = NULL;
    int64_t commit;
    json_object_set_new(request->reply, "changes", json_array());
    TRY(moment_resolve(volume->journal, moment ? moment : "", &commit));
    TRY(replay(volume->journal, volume->store, commit, &directory));
    struct error *error = journal_open(directory, &past);
    error = error ? error : refuse_unrecorded(request, past, path);
    error = error ? error : fs_import(volume->fs, past, path, clone, "item", missing);
    *way = restore_way_back(volume->journal, past, path);
    journal_close(past);
    replay_remove(directory);
    error = error ? error : refuse_vanished(request, path, clone, missing);
    FOR_EACH(char, name, missing)
        list_obstacle(request, "not kept", name);
    return error;
}

struct error *restore_put_in_place(struct request *request, int64_t clone, const char *target,
                                   enum restore_way way)
{
    bool in_place = way != RESTORE_AS_COPY;
    struct actor actor = request_actor(request);
    g_autofree char *location = clone_location(clone), *source = path_join(location, "item"),
                    *parent = path_parent(target);
    g_autofree char *path = g_strconcat("/", target, NULL),
                    *moment = field_text(request->fields, "at");
    struct batch_item steps[] = {
        {.verb = in_place ? BATCH_MKDIR : BATCH_ABSENT,
         .path = in_place ? parent : (char *)target,
         .count = -1},
        {.verb = BATCH_MKDIR, .path = parent},
        {.verb = BATCH_RESTORE, .path = source, .to = (char *)target, .count = -1}};
    g_autoptr(GPtrArray) items = g_ptr_array_new();
    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++)
        g_ptr_array_add(items, &steps[i]);
    struct batch batch = {.items = items,
                          .event = {.op = "restore", .path = path, .detail = moment},
                          .umask = field_number(request->fields, "umask", 0, 0777)};
    batch.umask |= way == RESTORE_IN_PRIVATE ? S_IRWXG | S_IRWXO : 0;
    AUTO_OPERATION operation = {.kind = g_strdup("restore")};
    TRY(request_announce(request, &operation));
    TRY(fs_apply(request->volume->fs, &actor, &batch, &operation));
    field_put_number(request->reply, "id", operation.id);
    return content_flush(request->volume->content);
}

struct error *handle_restore(struct request *request)
{
    struct actor actor = request_actor(request);
    g_autofree char *path = NULL, *to = field_text(request->fields, "to");
    TRY(request_path(request, &path));
    if (path_within(path, STORE_META) || (to && (!path_is_safe(to) || path_within(to, STORE_META))))
        return error_new(ERROR_USAGE, "that path cannot be restored, or restored to");
    if (json_object_get(request->fields.object, "event"))
        return restore_event(request, path, to);
    struct clone scratch = {.path = "", .temporary = true};
    TRY(fs_begin(request->volume->fs, &actor, &scratch, true));
    enum restore_way way = RESTORE_IN_PLACE;
    struct error *error = import_past(request, path, scratch.id, &way);
    if (!error)
        error =
            restore_put_in_place(request, scratch.id, to ? to : path, to ? RESTORE_AS_COPY : way);
    return error_first(error, fs_abort(request->volume->fs, scratch.id, true));
}
