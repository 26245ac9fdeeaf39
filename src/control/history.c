/* Requests about the past. They are served here because the daemon has the store's credentials. */
#include "base/path.h"
#include "base/scope.h"
#include "control/batch_text.h"
#include "control/request.h"
#include "inspect/replay.h"

/* The client removes the directory. */
struct error *handle_replay(struct request *request)
{
    g_autofree char *directory = NULL;
    TRY(replay(request->volume->journal, request->volume->store,
               field_number(request->fields, "commit", 1, INT64_MAX), &directory));
    field_put_text(request->reply, "directory", directory);
    return NULL;
}

struct error *handle_snapshot(struct request *request)
{
    struct actor actor = request_actor(request);
    g_autofree char *name = field_text(request->fields, "name");
    AUTO_OPERATION operation = {.kind = g_strdup("snapshot")};
    if (!name || !path_name_is_safe(name) || !name[strspn(name, "0123456789")])
        return error_new(
            ERROR_USAGE, EINVAL,
            "a snapshot's name is a file name, and not a number, which would mean a commit");
    TRY(fs_snapshot(request->volume->fs, &actor, name, field_flag(request->fields, "create"),
                    &operation));
    field_put_number(request->reply, "id", operation.id);
    return NULL;
}

static struct error *import_past(struct request *request, const char *path, int64_t clone)
{
    struct volume *volume = request->volume;
    g_autofree char *moment = field_text(request->fields, "at"), *directory = NULL;
    g_autoptr(GPtrArray) missing = g_ptr_array_new_with_free_func(g_free);
    struct journal *past = NULL;
    int64_t commit;
    TRY(moment_resolve(volume->journal, moment ? moment : "", &commit));
    TRY(replay(volume->journal, volume->store, commit, &directory));
    struct error *error = journal_open(directory, &past);
    error = error ? error : fs_import(volume->fs, past, path, clone, "item", missing);
    journal_close(past);
    replay_remove(directory);
    json_t *list = json_array();
    FOR_EACH(char, name, missing) {
        json_t *line = json_pack("{ss}", "what", "not kept");
        field_put_text(line, "path", name);
        json_array_append_new(list, line);
    }
    json_object_set_new(request->reply, "changes", list);
    return error;
}

static struct error *put_in_place(struct request *request, int64_t clone, const char *target,
                                  bool in_place)
{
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
                          .directory_mode =
                              0777 & ~field_number(request->fields, "umask", 0, 0777)};
    AUTO_OPERATION operation = {.kind = g_strdup("restore")};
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
        return error_new(ERROR_USAGE, EINVAL, "that path cannot be restored, or restored to");
    struct clone scratch = {.path = "", .temporary = true};
    TRY(fs_begin(request->volume->fs, &actor, &scratch, true));
    struct error *error = import_past(request, path, scratch.id);
    error = error ? error : put_in_place(request, scratch.id, to ? to : path, !to);
    return error_first(error, fs_abort(request->volume->fs, scratch.id, true));
}
