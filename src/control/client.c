#include "control/client.h"

#include <errno.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/xattr.h>

#include "base/path.h"
#include "fuse/session.h"
#include "journal/lines.h"

static char *read_attribute(const char *path, const char *name)
{
    g_autofree char *value = g_malloc(XATTR_SIZE_MAX + 1);
    ssize_t size = lgetxattr(path, name, value, XATTR_SIZE_MAX);
    return size < 0 ? NULL : g_strndup(value, size);
}

static struct error *not_mounted(const char *path, int errnum)
{
    if (errnum == ENOTCONN || errnum == ECONNABORTED)
        return error_new(ERROR_PERMANENT, ENOTCONN,
                         "the daemon of %s has died: run stagefs mount again, which recovers it",
                         path);
    if (errnum == EOPNOTSUPP || errnum == ENODATA)
        return error_new(ERROR_PERMANENT, ENODEV, "%s is not on a stagefs mount", path);
    return error_system(errnum, "%s", path);
}

struct error *client_connect(const char *path, struct channel *channel, char **inside)
{
    g_autofree char *whole = inside ? path_resolve_parent(path) : path_resolve(path);
    g_autofree char *existing = g_strdup(whole);
    g_autofree char *name = NULL;
    *channel = (struct channel){.fd = -1};
    while (!(name = read_attribute(*existing ? existing : "/", XATTR_CONTROL)))
        if (!inside || (errno != ENOENT && errno != ENOTDIR) || !path_pop(existing))
            return not_mounted(path, errno);
    if (inside) {
        g_autofree char *known = read_attribute(existing, XATTR_PATH);
        if (!known)
            return not_mounted(path, errno);
        const char *rest = whole + strlen(existing);
        *inside = path_join(known, rest + (*rest == '/'));
    }
    return channel_connect(name, channel);
}

static struct error *error_of(json_t *reply)
{
    const char *wrong = NULL;
    int64_t status = json_integer_value(json_object_get(reply, "exit"));
    g_autofree char *message = field_text((struct fields){reply, &wrong}, "message");
    enum error_kind kind = status == EXIT_USAGE   ? ERROR_USAGE
                           : status == EXIT_CHECK ? ERROR_CONFLICT
                           : status == EXIT_LATER ? ERROR_RETRYABLE
                                                  : ERROR_PERMANENT;
    return status == EXIT_DONE
               ? NULL
               : error_new(kind, (int)json_integer_value(json_object_get(reply, "errnum")), "%s",
                           message ? message : "it failed");
}

struct error *client_await(struct channel *channel, void (*progress)(void *context, json_t *status),
                           void *context, json_t **reply)
{
    for (;;) {
        json_auto_t *message = NULL;
        TRY(channel_receive(channel, CHANNEL_MAX_MESSAGE, &message));
        if (!message)
            return error_new(
                ERROR_RETRYABLE, ENOTCONN,
                "the daemon ended without an answer: mount again, and it goes on from there");
        json_t *status = json_object_get(message, "progress");
        if (status && progress)
            progress(context, status);
        if (!json_object_get(message, "exit"))
            continue;
        if (reply)
            *reply = json_incref(message);
        return error_of(message);
    }
}

struct error *client_call(const char *path, json_t *request, json_t **reply)
{
    json_auto_t *owned = request;
    AUTO_CHANNEL channel;
    TRY(client_connect(path, &channel, NULL));
    TRY(channel_send(&channel, json_incref(owned)));
    return client_await(&channel, NULL, NULL, reply);
}
