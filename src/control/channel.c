#include "control/channel.h"

#include <errno.h>
#include <poll.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/scope.h"

enum exit_status exit_status_of(const struct error *error)
{
    if (!error)
        return EXIT_DONE;
    switch (error->kind) {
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

static socklen_t make_address(const char *name, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    g_strlcpy(address->sun_path + 1, name, sizeof address->sun_path - 1);
    return offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address->sun_path + 1);
}

struct error *channel_listen(const char *name, int *fd)
{
    struct sockaddr_un address;
    socklen_t size = make_address(name, &address);
    *fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (*fd < 0 || bind(*fd, (struct sockaddr *)&address, size) || listen(*fd, SOMAXCONN))
        return error_system(errno, "open the control socket");
    return NULL;
}

struct error *channel_connect(const char *name, struct channel *channel)
{
    struct sockaddr_un address;
    socklen_t size = make_address(name, &address);
    *channel = (struct channel){.fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    if (channel->fd < 0 || connect(channel->fd, (struct sockaddr *)&address, size))
        return error_system(errno,
                            "reach the mount's daemon, which must be in this network namespace");
    return NULL;
}

void channel_close(struct channel *channel)
{
    scope_close(&channel->fd);
    if (channel->received)
        g_string_free(channel->received, TRUE);
    *channel = (struct channel){.fd = -1};
}

struct error *channel_send(const struct channel *channel, json_t *message)
{
    char *text = json_dumps(message, JSON_COMPACT);
    json_decref(message);
    if (!text)
        return error_new(ERROR_INVALID, "a message cannot be written as JSON");
    size_t size = strlen(text) + 1, done = 0;
    text[size - 1] = '\n';
    for (ssize_t sent = 0; done < size && (sent >= 0 || errno == EINTR); done += MAX(sent, 0))
        sent = send(channel->fd, text + done, size - done, MSG_NOSIGNAL);
    struct error *error = done < size ? error_system(errno, "write to the control socket") : NULL;
    free(text);
    return error;
}

struct error *channel_receive(struct channel *channel, size_t limit, json_t **message)
{
    GString *text = channel->received = channel->received ? channel->received : g_string_new(NULL);
    const char *end;
    *message = NULL;
    for (size_t searched = 0; !(end = memchr(text->str + searched, '\n', text->len - searched));) {
        char buffer[16384];
        searched = text->len;
        if (text->len > limit)
            return error_new(ERROR_USAGE, "a message is larger than the limit of %zu bytes", limit);
        ssize_t size = read(channel->fd, buffer, sizeof buffer);
        if (size == 0 || (size < 0 && errno == ECONNRESET))
            return NULL;
        if (size < 0 && errno != EINTR)
            return error_system(errno, "read from the control socket");
        g_string_append_len(text, buffer, MAX(size, 0));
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

void channel_await_close(const struct channel *channel)
{
    while (poll(&(struct pollfd){.fd = channel->fd, .events = POLLRDHUP}, 1, -1) < 0 &&
           errno == EINTR) {
    }
}
