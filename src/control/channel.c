#include "control/channel.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/scope.h"
#include "model/command.h"
#include "ops/message.h"
#include "store/logins.h"

enum exit_status exit_status_of(const struct error *error)
{
    if (!error)
        return EXIT_DONE;
    if (error_is(error, ERROR_LOST))
        return EXIT_INCOMPLETE;
    switch (error_class(error)) {
    case ERROR_USAGE:
        return EXIT_USAGE;
    case ERROR_CONFLICT:
    case ERROR_DAMAGED:
        return EXIT_CHECK;
    case ERROR_RETRYABLE:
        return EXIT_LATER;
    default:
        return EXIT_FAILED;
    }
}

static const struct {
    const char *name;
    enum error_code code;
} codes[] = {{"denied", ERROR_DENIED},
             {"fenced", ERROR_CLAIM_REFUSED},
             {"incomplete", ERROR_LOST},
             {"login refused", ERROR_NOT_LOGGED_IN},
             {"timed out", ERROR_TIMED_OUT},
             {"not permitted", ERROR_NOT_PERMITTED},
             {"not found", ERROR_NOT_FOUND},
             {"read-only", ERROR_READ_ONLY},
             {"source changed", ERROR_SOURCE_CHANGED},
             {"target changed", ERROR_TARGET_CHANGED}};

void reply_put_error(json_t *reply, const struct error *outcome)
{
    AUTO_ERROR *error = logins_give_up(error_copy(outcome));
    json_object_set_new(reply, "exit", json_integer(exit_status_of(error)));
    field_put_text(reply, "message", error ? error->message : NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(codes); i++)
        if (error_is(error, codes[i].code))
            field_put_text(reply, "code", codes[i].name);
}

struct error *reply_error(json_t *reply)
{
    int64_t status = number_in(reply, "exit");
    g_autofree char *message = text_in(reply, "message");
    enum error_code kind = status == EXIT_USAGE   ? ERROR_USAGE
                           : status == EXIT_CHECK ? ERROR_CONFLICT
                           : status == EXIT_LATER ? ERROR_RETRYABLE
                                                  : ERROR_PERMANENT;
    enum error_code code = kind;
    for (size_t i = 0; i < G_N_ELEMENTS(codes); i++)
        code = has_word(reply, "code", codes[i].name) ? codes[i].code : code;
    json_object_del(reply, "exit");
    return status == EXIT_DONE
               ? NULL
               : error_reclassify(error_new(code, "%s", message ? message : "it failed"), kind);
}

/* An address has room for 108 bytes only, so a longer path goes by its directory's descriptor. */
struct error *channel_open_socket(const char *state, const char *name, bool listens, int *fd)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct sockaddr *generic = (struct sockaddr *)&address;
    AUTO_CLOSE int directory = open(state, O_PATH | O_CLOEXEC);
    int room = sizeof address.sun_path;
    if (g_snprintf(address.sun_path, room, "%s/%s", state, name) >= room)
        g_snprintf(address.sun_path, room, "/proc/self/fd/%d/%s", directory, name);
    *fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool failed = *fd < 0 || (listens ? bind(*fd, generic, sizeof address) || listen(*fd, 1)
                                      : connect(*fd, generic, sizeof address));
    return failed ? error_system(errno, "the socket in %s", state) : NULL;
}

void channel_close(struct channel *channel)
{
    scope_close(&channel->fd);
    if (channel->received)
        g_string_free(channel->received, TRUE);
    *channel = (struct channel){.fd = -1};
}

/* As send or recv, for the chunk's bytes. */
static ssize_t transfer(const struct channel *channel, bool sends, struct command_chunk *chunk)
{
    for (;;) {
        ssize_t size = channel->is_directory
                           ? (sends ? ioctl(channel->fd, COMMAND_SEND, chunk)
                                    : ioctl(channel->fd, COMMAND_RECEIVE, chunk->bytes))
                       : sends ? send(channel->fd, chunk->bytes, chunk->size, MSG_NOSIGNAL)
                               : recv(channel->fd, chunk->bytes, sizeof chunk->bytes, 0);
        bool patient = channel->is_directory || (sends && channel->stopping && !*channel->stopping);
        if (size >= 0 || (errno != EINTR && (errno != EAGAIN || !patient)))
            return size;
    }
}

static bool means_closed(int errnum)
{
    return errnum == EPIPE || errnum == ECONNRESET || errnum == ENOTCONN || errnum == ECONNABORTED;
}

struct error *channel_send_bytes(const struct channel *channel, const void *data, size_t size)
{
    struct command_chunk chunk;
    for (size_t done = 0; done < size;) {
        chunk.size = MIN(size - done, sizeof chunk.bytes);
        memcpy(chunk.bytes, (const char *)data + done, chunk.size);
        memset(chunk.bytes + chunk.size, 0, sizeof chunk.bytes - chunk.size);
        ssize_t sent = transfer(channel, true, &chunk);
        if (sent < 0) {
            int failure = means_closed(errno) ? ENOTCONN : errno;
            shutdown(channel->fd, SHUT_WR); /* what lacks a part must not end with "done" */
            return error_system(failure, "write to the control channel");
        }
        done += sent;
    }
    return NULL;
}

struct error *channel_send(const struct channel *channel, json_t *message)
{
    char *text = json_dumps(message, JSON_COMPACT);
    json_decref(message);
    if (!text)
        return error_new(ERROR_INVALID, "a message cannot be written as JSON");
    size_t size = strlen(text) + 1;
    text[size - 1] = '\n';
    struct error *error = channel_send_bytes(channel, text, size);
    free(text);
    return error;
}

/* Adds what comes next to what was received. Sets *closed once the other side has closed. */
static struct error *receive_more(struct channel *channel, bool *closed)
{
    struct command_chunk chunk;
    ssize_t size = transfer(channel, false, &chunk);
    *closed = size == 0 || (size < 0 && means_closed(errno));
    if (size < 0 && !*closed)
        return error_system(errno, "read from the control channel");
    g_string_append_len(channel->received, chunk.bytes, MAX(size, 0));
    return NULL;
}

struct error *channel_receive_bytes(struct channel *channel, void *data, size_t size)
{
    for (bool closed = false; channel->received->len < size;)
        TRY(closed ? error_system(ENOTCONN, "read from the control channel")
                   : receive_more(channel, &closed));
    memcpy(data, channel->received->str, size);
    g_string_erase(channel->received, 0, (gssize)size);
    return NULL;
}

struct error *channel_receive(struct channel *channel, size_t limit, json_t **message)
{
    GString *text = channel->received = channel->received ? channel->received : g_string_new(NULL);
    const char *end;
    *message = NULL;
    for (size_t searched = 0; !(end = memchr(text->str + searched, '\n', text->len - searched));) {
        bool closed;
        searched = text->len;
        if (text->len > limit)
            return error_new(ERROR_USAGE, "a message is larger than the limit of %zu bytes", limit);
        TRY(receive_more(channel, &closed));
        if (closed)
            return NULL;
    }
    json_auto_t *parsed = json_loadb(text->str, end - text->str, 0, NULL);
    g_string_erase(text, 0, end - text->str + 1);
    if (!json_is_object(parsed))
        return error_new(ERROR_USAGE, "a message is not a JSON object");
    *message = json_incref(parsed);
    return NULL;
}

bool channel_is_closed(const struct channel *channel)
{
    struct pollfd watched = {.fd = channel->fd, .events = POLLRDHUP};
    return poll(&watched, 1, 0) > 0;
}

bool channel_await_input(const struct channel *channel, int milliseconds)
{
    return poll(&(struct pollfd){.fd = channel->fd, .events = POLLIN}, 1, milliseconds) > 0;
}

bool channel_has_input(const struct channel *channel, int milliseconds)
{
    return (channel->received && channel->received->len > 0) ||
           channel_await_input(channel, milliseconds);
}
