#include "tests/support/direct.h"

#include <string.h>

#include "base/log.h"
#include "control/requests.h"
#include "ops/export.h"
#include "ops/import.h"

static struct volume *volume_of(struct access *access)
{
    return ((struct direct *)access)->volume;
}

static struct error *locate(struct access *access, const char *path, struct location *location)
{
    const char *inside;
    g_autofree char *label = path_volume_label(path, &inside);
    *location = (struct location){0};
    if (!label)
        return error_new(ERROR_NOT_MOUNTED, "%s is not in the volume", path);
    *location = location_unmounted("direct", label, inside, ((struct direct *)access)->state);
    return NULL;
}

static struct error *always_waits(G_GNUC_UNUSED void *context)
{
    return NULL;
}

static struct error *drop(G_GNUC_UNUSED void *context, json_t *message)
{
    json_decref(message);
    return NULL;
}

struct held {
    struct hold hold;
    struct request *request;
};

static void release(struct hold *hold)
{
    g_autofree struct held *held = (struct held *)hold;
    log_error(LOG_WARNING, request_release(held->request));
}

static struct error *call(struct access *access, G_GNUC_UNUSED const struct location *location,
                          json_t *request, struct hold **hold, json_t **reply)
{
    struct volume *volume = volume_of(access);
    g_autoptr(GPtrArray) whole = g_ptr_array_new();
    g_ptr_array_add(whole, "");
    struct peer peer = {volume_task(volume).actor, true, whole, whole, NULL};
    struct caller caller = {&peer, always_waits, drop, NULL, NULL};
    struct held held = {{release}, NULL};
    *reply = json_object();
    if (has_word(request, "op", "lock"))
        return NULL;
    field_put_number(request, "umask", volume_task(volume).umask);
    TRY(request_serve(volume, &caller, request, *reply, &held.request));
    if (!hold)
        return request_release(held.request);
    *hold = g_memdup2(&held, sizeof held);
    return NULL;
}

static struct error *read_tree(struct access *access, const struct location *volume,
                               json_t *request, struct sink *sink)
{
    struct task task = ((struct direct *)access)->task;
    struct export what = export_of(request, volume->inside);
    int64_t timeout;
    TRY(request_timeout(request, &timeout));
    task.deadline = deadline_after(timeout);
    error_free(fs_settle(task.fs));
    return export_tree(&task, &what, sink);
}

static struct error *write_tree(struct access *access, const struct location *volume,
                                G_GNUC_UNUSED json_t *request, struct sink **sink)
{
    *sink = sink_to_volume(&((struct direct *)access)->task, volume->inside);
    return NULL;
}

struct direct direct_new(struct volume *volume)
{
    return (struct direct){{locate, call, read_tree, write_tree},
                           volume,
                           volume_task(volume),
                           journal_directory(volume->journal)};
}
