/* Requests about the mount as a whole. */
#include "base/clock.h"
#include "base/log.h"
#include "control/request.h"

#define PROGRESS_INTERVAL (500 * MILLISECOND)

static struct error *send_progress(struct request *request, char **told)
{
    json_t *status;
    struct publish_status publishing = publisher_status(request->volume->publisher);
    bool news = g_strcmp0(publishing.problem, *told) != 0;
    g_free(*told);
    *told = publishing.problem;
    if (!news && !field_flag(request->fields, "progress"))
        return NULL;
    TRY(volume_status(request->volume, request->privileged, &status));
    return channel_send(&request->channel, json_pack("{so}", "progress", status));
}

/* A cause may name a file that the asker cannot see. */
static struct error *censor(const struct request *request, struct error *error)
{
    if (!error || request->privileged)
        return error;
    return error_reword(error, "not everything is on the store; the mount's owner can see why");
}

struct error *request_publish(struct request *request)
{
    struct publisher *publisher = request->volume->publisher;
    g_autofree char *told = NULL;
    if (field_flag(request->fields, "progress"))
        TRY(send_progress(request, &told));
    TRY(fs_settle(request->volume->fs));
    int64_t number = publisher_request(publisher);
    for (;;) {
        AUTO_ERROR *error = publisher_await(
            publisher, number, MIN(clock_steady() + PROGRESS_INTERVAL, request->deadline));
        if (!error_is(error, ERROR_IN_PROGRESS))
            return censor(request, g_steal_pointer(&error));
        AUTO_ERROR *end = request_check(request);
        if (end) {
            g_autofree char *backlog = volume_describe_backlog(request->volume);
            return backlog ? censor(request, error_wrap(g_steal_pointer(&error),
                                                        "%s, and %s are not on the store yet",
                                                        end->message, backlog))
                           : g_steal_pointer(&end);
        }
        TRY(send_progress(request, &told));
    }
}

struct error *handle_sync(struct request *request)
{
    AUTO_ERROR *error = request_publish(request);
    if (!request->privileged)
        return g_steal_pointer(&error);
    if (error)
        return error_first(g_steal_pointer(&error), handle_status(request));
    json_t *conflicts;
    error = volume_take_conflicts(request->volume, &conflicts);
    json_object_set_new(request->reply, "conflicts", conflicts);
    if (!error && json_array_size(conflicts) > 0)
        return error_new(ERROR_CONFLICT,
                         "everything is on the store, but the names above were also changed there");
    return g_steal_pointer(&error);
}

static struct error *change_settings(struct request *request, struct fields settings)
{
    if (!request->privileged)
        return error_new(ERROR_NOT_PERMITTED, "only root and the mount's owner may do that");
    int64_t rate = field_number(settings, "bwlimit", 0, INT64_MAX);
    int64_t level = field_number(settings, "log_level", 0, LOG_DEBUG);
    if (*settings.wrong)
        return error_new(ERROR_USAGE, "%s is not valid", *settings.wrong);
    if (json_object_get(settings.object, "bwlimit"))
        request->volume->store->uploads.limit = rate;
    if (level)
        log_set_level((int)level);
    field_put_flag(request->reply, "changed", true);
    return NULL;
}

/* With "set", it is the status after those changes. */
struct error *handle_status(struct request *request)
{
    json_t *status;
    struct fields settings = field_object(request->fields, "set");
    if (settings.object)
        TRY(change_settings(request, settings));
    TRY(volume_status(request->volume, request->privileged, &status));
    json_object_set_new(request->reply, "status", status);
    return NULL;
}

struct error *handle_unpublished(struct request *request)
{
    json_t *paths;
    struct error *error = volume_unpublished(request->volume, &paths);
    json_object_set_new(request->reply, "files", paths);
    return error;
}
