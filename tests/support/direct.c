#include "tests/support/direct.h"

#include <string.h>

#include "base/log.h"
#include "control/requests.h"
#include "ops/inventory.h"
#include "tests/support/import.h"

static struct volume *volume_of(struct access *access)
{
    return ((struct direct *)access)->volume;
}

/* NULL for a local path. */
static const char *inside_of(struct access *access, const char *path)
{
    const char *top = volume_of(access)->config->mountpoint;
    if (!path_within(path, top))
        return NULL;
    const char *rest = path + strlen(top);
    return rest + (*rest == '/');
}

static struct error *locate(struct access *access, const char *path, struct location *location)
{
    const char *inside = inside_of(access, path), *top = volume_of(access)->config->mountpoint;
    *location = (struct location){0};
    if (!inside)
        return error_new(ERROR_NOT_MOUNTED, "%s is not in the volume", path);
    *location = (struct location){g_strdup("direct"), g_strdup(inside), g_strdup(top), g_strdup(""),
                                  g_strdup(top)};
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
    struct peer peer = {volume_task(volume).actor, true, whole, whole};
    struct caller caller = {&peer, always_waits, drop, NULL};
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

static struct error *take(struct access *access, const char *path, json_t *earlier,
                          json_t **inventory)
{
    struct task task = volume_task(volume_of(access));
    const char *inside = inside_of(access, path);
    return inside ? import_take_inventory(&task, inside, inventory)
                  : inventory_retake(path, earlier, inventory);
}

static struct error *copy(struct access *access, json_t *inventory, const char *from,
                          const char *to)
{
    struct task task = volume_task(volume_of(access));
    return import_copy(&task, inventory, from, inside_of(access, to));
}

struct direct direct_new(struct volume *volume)
{
    return (struct direct){{locate, call, take, copy}, volume};
}
