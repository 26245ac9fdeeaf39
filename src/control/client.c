#include "control/client.h"

#include <errno.h>

#include "control/location.h"
#include "format/lines.h"

struct error *client_connect(const char *path, struct channel *channel, char **inside)
{
    AUTO_LOCATION location = {0};
    *channel = (struct channel){.fd = -1};
    TRY(inside ? location_find(path, &location) : location_control(path, &location.control));
    if (inside)
        *inside = g_steal_pointer(&location.inside);
    return channel_connect(location.control, channel);
}

/* The codes that commands act on. A reply names one by its errno, as released daemons do. */
static enum error_code code_of(json_t *reply)
{
    static const enum error_code known[] = {ERROR_DENIED,         ERROR_NOT_PERMITTED,
                                            ERROR_NOT_FOUND,      ERROR_READ_ONLY,
                                            ERROR_SOURCE_CHANGED, ERROR_TARGET_CHANGED};
    for (size_t i = 0; i < G_N_ELEMENTS(known); i++)
        if (error_code_errno(known[i]) == json_integer_value(json_object_get(reply, "errnum")))
            return known[i];
    return ERROR_PERMANENT;
}

static struct error *error_of(json_t *reply)
{
    const char *wrong = NULL;
    int64_t status = json_integer_value(json_object_get(reply, "exit"));
    g_autofree char *message = field_text((struct fields){reply, &wrong}, "message");
    enum error_code kind = status == EXIT_USAGE   ? ERROR_USAGE
                           : status == EXIT_CHECK ? ERROR_CONFLICT
                           : status == EXIT_LATER ? ERROR_RETRYABLE
                                                  : ERROR_PERMANENT;
    return status == EXIT_DONE
               ? NULL
               : error_reclassify(error_new(code_of(reply), "%s", message ? message : "it failed"),
                                  kind);
}

struct error *client_await(struct channel *channel, void (*progress)(void *context, json_t *status),
                           void *context, json_t **reply)
{
    for (;;) {
        json_auto_t *message = NULL;
        TRY(channel_receive(channel, CHANNEL_MAX_MESSAGE, &message));
        if (!message)
            return error_new(
                ERROR_DISCONNECTED,
                "the daemon ended without an answer: mount again, and it goes on from there");
        json_t *status = json_object_get(message, "progress");
        if (status && progress)
            progress(context, status);
        bool last = json_object_get(message, "exit");
        if (reply && (last || json_object_get(message, "announced"))) {
            json_decref(*reply);
            *reply = json_incref(message);
        }
        if (last)
            return error_of(message);
    }
}

struct error *client_call(const char *path, json_t *request, json_t **reply)
{
    json_auto_t *owned = request;
    AUTO_CHANNEL channel = {.fd = -1};
    TRY(client_connect(path, &channel, NULL));
    TRY(channel_send(&channel, json_incref(owned)));
    return client_await(&channel, NULL, NULL, reply);
}
