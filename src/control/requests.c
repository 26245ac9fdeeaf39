#include "control/requests.h"

#include "base/patience.h"
#include "base/scope.h"
#include "control/handlers.h"
#include "fs/batch.h"
#include "ops/obstacles.h"
#include "ops/views.h"

#define MAX_GUEST_FIELD (16 * KIB)

enum request_rights request_rights(json_t *message)
{
    const struct handler *handler = handler_of(message);
    return handler ? handler->rights : REQUEST_READS;
}

bool request_only_waits(json_t *message)
{
    const struct handler *handler = handler_of(message);
    return handler && (handler->needs & ONLY_WAITS);
}

bool request_uses_files(json_t *message)
{
    const struct handler *handler = handler_of(message);
    return handler && (handler->needs & OPENS_FILES);
}

struct error *request_timeout(json_t *message, int64_t *timeout)
{
    const char *wrong = NULL;
    *timeout = json_object_get(message, "timeout")
                   ? field_number((struct fields){message, &wrong}, "timeout", 0, NEVER / 2)
                   : NEVER;
    return wrong ? error_new(ERROR_USAGE, "the request has no valid timeout") : NULL;
}

static struct error *check_caller(void *context)
{
    const struct caller *caller = ((struct request *)context)->caller;
    return caller->check(caller->context);
}

static struct error *tell_progress(void *context, bool first)
{
    struct request *request = context;
    g_autofree char *problem = publisher_status(request->task.publisher).problem;
    if (!flag_in(request->message, "progress") && (first || !g_strcmp0(problem, request->told)))
        return NULL;
    g_free(request->told);
    request->told = g_steal_pointer(&problem);
    json_auto_t *message = json_object();
    TRY(put_status(request, message, "progress"));
    obstacle_fit_progress(&request->task, json_object_get(message, "progress"),
                          !has_word(request->message, "op", "sync"));
    return request->caller->tell(request->caller->context, json_incref(message));
}

static struct error *tell_caller(void *context, json_t *message)
{
    const struct request *request = context;
    if (json_object_get(message, "announced") && !request->visible)
        put_state(message, journal_directory(request->task.journal));
    return request->caller->tell(request->caller->context, message);
}

static bool has_ended(void *task)
{
    AUTO_ERROR *error = task_check(task);
    return error != NULL;
}

static GPtrArray *view_of_root(void)
{
    GPtrArray *views = g_ptr_array_new();
    g_ptr_array_add(views, "");
    return views;
}

/* A follower's mount is read-only as a whole, and the volume refuses changes by itself. */
static struct error *take_views(struct request *request, enum request_rights rights)
{
    const struct peer *peer = request->caller->peer;
    const GPtrArray *writable = request->task.read_only ? peer->visible : peer->writable;
    if (!peer->is_owner && rights == REQUEST_FOR_GUESTS) {
        request->task.views = request->visible = g_ptr_array_new();
        return NULL;
    }
    TRY(views_of(request->task.journal, peer->visible, &request->visible));
    TRY(views_of(request->task.journal, writable, &request->writable));
    if (peer->guest) { /* for whom nothing is whole, since any directory may be closed */
        request->visible = request->visible ?: view_of_root();
        request->writable = request->writable ?: view_of_root();
    }
    request->task.views = request->visible;
    return rights == REQUEST_CHANGES && writable->len == 0
               ? error_new(ERROR_READ_ONLY, "the volume is mounted read-only here")
               : NULL;
}

/* Keys, causes and the like stay in the journal or in a record. */
static struct error *check_guest_fields(json_t *message)
{
    const char *key;
    json_t *value;
    json_object_foreach(message, key, value)
    {
        if (!json_is_array(value) && !g_str_equal(key, "plan") &&
            json_dumpb(value, NULL, 0, JSON_ENCODE_ANY) > MAX_GUEST_FIELD)
            return error_new(ERROR_USAGE, "\"%.40s\" is longer than the limit of 16 KiB", key);
    }
    return NULL;
}

static bool is_open_to(const struct peer *peer, const struct handler *handler)
{
    return peer->is_owner || (handler && (handler->rights == REQUEST_FOR_GUESTS ||
                                          (peer->guest && (handler->needs & FOR_GUESTS_TOO))));
}

static struct error *unpack(struct request *request, const struct handler *handler)
{
    struct task *task = &request->task;
    g_autofree char *command = text_in(request->message, "command");
    int64_t timeout;
    TRY(request_timeout(request->message, &timeout));
    task->deadline = deadline_after(timeout);
    task->umask = number_in(request->message, "umask") & ACCESSPERMS;
    task->actor = request->caller->peer->actor;
    task->guest = request->caller->peer->guest;
    if (task->guest)
        TRY(check_guest_fields(request->message));
    g_strlcpy(task->actor.command, command ? command : "stagefs", sizeof task->actor.command);
    TRY(take_views(request, handler->rights));
    /* What was closed before the command counts for it. Sync and status see to that themselves. */
    AUTO_ERROR *unsealed = handler->rights > REQUEST_FOR_GUESTS ? fs_settle(task->fs) : NULL;
    if (unsealed && (handler->needs & NEEDS_SEALS))
        return views_censor(task->views, g_steal_pointer(&unsealed));
    request->path = text_in(request->message, "path");
    return check_path(request, handler);
}

struct error *request_serve(struct volume *volume, const struct caller *caller, json_t *message,
                            json_t *reply, struct request **held)
{
    const struct handler *handler = handler_of(message);
    if (!is_open_to(caller->peer, handler))
        return error_new(ERROR_NOT_PERMITTED, "only root and the mount's owner may do that");
    if (!handler)
        return error_new(ERROR_USAGE,
                         "the daemon does not know this request: mount again with this version");
    struct request *request =
        NEW(struct request, volume, caller, message, reply, .task = volume_task(volume));
    request->observer = (struct task_observer){check_caller, tell_progress, tell_caller, request};
    request->task.observer = &request->observer;
    patience_watch(has_ended, &request->task);
    struct error *error = unpack(request, handler) ?: handler->serve(request);
    patience_watch(NULL, NULL);
    request->task.observer = NULL;
    field_put_number(reply, "id", request->id);
    if (error || (!request->clone && !request->scratch))
        return error_first(error, request_release(request));
    *held = request;
    return NULL;
}

struct error *request_release(struct request *held)
{
    g_autofree struct request *request = held;
    if (!request)
        return NULL;
    scratch_free(request->scratch);
    g_clear_pointer(&request->visible, g_ptr_array_unref);
    g_clear_pointer(&request->writable, g_ptr_array_unref);
    g_free(request->path);
    g_free(request->told);
    return request->clone ? fs_abort(request->task.fs, request->clone, true) : NULL;
}
