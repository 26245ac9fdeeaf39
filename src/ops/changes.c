/* Requests that change the tree: batches and transactions. */
#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"
#include "base/text.h"
#include "control/batch_text.h"
#include "control/request.h"

struct actor request_actor(const struct request *request)
{
    struct actor actor = {request->peer.uid, request->peer.gid, request->peer.pid, "stagefs"};
    g_autofree char *command = field_text(request->fields, "command");
    if (command)
        g_strlcpy(actor.command, command, sizeof actor.command);
    return actor;
}

struct error *request_path(const struct request *request, char **path)
{
    *path = field_text(request->fields, "path");
    if (!*path || (**path && !path_is_safe(*path)))
        return error_new(ERROR_USAGE, "the request has no valid path");
    return NULL;
}

/* Tells a repeated batch from another under the same key, however its lines were spelled. */
static struct sha256 hash_items(const GPtrArray *items)
{
    g_autoptr(GString) text = g_string_new(NULL);
    FOR_EACH(struct batch_item, item, items)
        g_string_append_printf(text, "%d %d %s %s%c%s%c", item->verb, item->recursive,
                               item->sha256.hex, item->path, 0, item->to ? item->to : "", 0);
    return sha256_of(text->str, text->len);
}

struct error *handle_batch(struct request *request)
{
    struct fields fields = request->fields;
    struct actor actor = request_actor(request);
    g_autofree char *base = NULL, *kind = field_text(fields, "kind"),
                    *key = field_text(fields, "key");
    g_autofree char *about = field_text(fields, "about");
    g_autoptr(GPtrArray) items = NULL;
    AUTO_OPERATION operation = {0};
    if (json_object_get(fields.object, "path"))
        TRY(request_path(request, &base));
    else
        base = g_strdup("");
    TRY(batch_parse(json_object_get(fields.object, "items"), base, &items));
    if (json_object_get(fields.object, "id"))
        TRY(request_operation(request, &operation));
    else
        operation = (struct operation){.kind = g_strdup(kind), .key = field_text(fields, "name")};
    TRY(request_announce(request, &operation));
    struct sha256 hash = hash_items(items);
    g_autofree char *path = g_strconcat("/", about ? about : base, NULL);
    struct batch batch = {.items = items,
                          .event = {.op = kind ? kind : "apply",
                                    .path = path,
                                    .detail = key,
                                    .sha256 = g_strcmp0(kind, "apply") ? NULL : hash.hex},
                          .umask = field_number(fields, "umask", 0, 0777),
                          .fresh = field_flag(fields, "fresh")};
    TRY(fs_apply(request->volume->fs, &actor, &batch, &operation));
    field_put_number(request->reply, "id", operation.id);
    return content_flush(request->volume->content);
}

static json_t *describe_clone(const struct clone *clone)
{
    json_t *object = json_object();
    g_autofree char *location = clone_location(clone->id), *began = text_time(clone->began);
    field_put_number(object, "id", clone->id);
    field_put_text(object, "path", clone->path);
    field_put_text(object, "clone", location);
    field_put_text(object, "began", began);
    return object;
}

/* A temporary clone lasts as long as the client keeps this request open. */
struct error *handle_tx_begin(struct request *request)
{
    struct actor actor = request_actor(request);
    g_autofree char *path = NULL;
    TRY(request_path(request, &path));
    struct clone clone = {.path = path, .temporary = field_flag(request->fields, "temporary")};
    TRY(fs_begin(request->volume->fs, &actor, &clone, field_flag(request->fields, "empty")));
    if (!clone.temporary) {
        json_object_update_new(request->reply, describe_clone(&clone));
        return NULL;
    }
    json_t *interim = describe_clone(&clone);
    json_object_set_new(interim, "exit", json_integer(EXIT_DONE));
    AUTO_ERROR *error = channel_send(&request->channel, interim);
    if (!error)
        channel_await_close(&request->channel);
    return fs_abort(request->volume->fs, clone.id, true);
}

/* Whoever has missed the answer may ask again. */
static bool was_committed(const struct request *request)
{
    AUTO_OPERATION operation = {0};
    AUTO_ERROR *unknown = request_operation(request, &operation);
    return !unknown && g_strcmp0(operation.kind, "commit") == 0;
}

struct error *handle_tx_commit(struct request *request)
{
    struct actor actor = request_actor(request);
    int64_t id = field_number(request->fields, "id", 0, INT64_MAX);
    AUTO_OPERATION operation = {.id = id, .kind = g_strdup("commit")};
    g_autoptr(GPtrArray) differences = NULL;
    bool trial = field_flag(request->fields, "dry_run");
    if (!trial && was_committed(request)) {
        field_put_number(request->reply, "id", id);
        return NULL;
    }
    if (!trial)
        TRY(request_announce(request, &operation));
    struct error *error =
        fs_commit(request->volume->fs, &actor, id, trial ? NULL : &operation, &differences);
    json_t *list = json_array();
    FOR_EACH(struct difference, difference, differences) {
        if (!trial && !g_str_equal(difference->what, "conflict"))
            continue;
        json_t *line = json_pack("{ss}", "what", difference->what);
        field_put_text(line, "path", difference->path);
        field_put_text(line, "to", difference->to);
        json_array_append_new(list, line);
    }
    json_object_set_new(request->reply, "changes", list);
    if (error || trial)
        return error;
    field_put_number(request->reply, "id", id);
    return content_flush(request->volume->content);
}

struct error *handle_tx_abort(struct request *request)
{
    return fs_abort(request->volume->fs, field_number(request->fields, "id", 0, INT64_MAX), false);
}

struct error *handle_tx_list(struct request *request)
{
    struct journal *journal = request->volume->journal;
    json_t *list = json_array();
    json_object_set_new(request->reply, "transactions", list);
    journal_enter(journal);
    g_autoptr(GArray) ids = clone_ids(journal);
    for (unsigned i = 0; i < ids->len; i++) {
        struct clone clone;
        if (clone_get(journal, g_array_index(ids, int64_t, i), &clone))
            json_array_append_new(list, describe_clone(&clone));
        g_free(clone.path);
    }
    return journal_leave(journal, NULL);
}
