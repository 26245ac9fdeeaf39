#include "control/door.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/pool.h"
#include "base/scope.h"

/* A socket gets this name once it listens. */
#define KNOCK_PREFIX "knock-"
#define LOOK_MS 100

struct door {
    char *state;
    void (*admit)(void *context, int socket);
    void *context;
    int watch, stop;
    pthread_t thread;
};

static void answer_knocks(const struct door *door)
{
    g_autoptr(GDir) names = g_dir_open(door->state, 0, NULL);
    for (const char *name; names && (name = g_dir_read_name(names));) {
        if (!g_str_has_prefix(name, KNOCK_PREFIX))
            continue;
        int fd = -1;
        g_autofree char *path = path_join(door->state, name);
        AUTO_ERROR *gone = channel_open_socket(door->state, name, false, &fd);
        unlink(path);
        if (gone)
            scope_close(&fd);
        else
            door->admit(door->context, fd);
    }
}

/* A user has only so many watches, so it can do without one. */
static void *keep_door(void *argument)
{
    const struct door *door = argument;
    struct pollfd watched[] = {{door->stop, POLLIN, 0}, {door->watch, POLLIN, 0}};
    bool watches = inotify_add_watch(door->watch, door->state, IN_MOVED_TO) >= 0;
    for (char events[4096]; !watched[0].revents; poll(watched, 2, watches ? -1 : LOOK_MS)) {
        while (read(door->watch, events, sizeof events) > 0) {
        }
        answer_knocks(door);
    }
    return NULL;
}

struct door *door_open(const char *state, void (*admit)(void *context, int socket), void *context)
{
    struct door *door =
        NEW(struct door, g_strdup(state), admit, context, inotify_init1(IN_CLOEXEC | IN_NONBLOCK),
            .stop = eventfd(0, EFD_CLOEXEC));
    door->thread = thread_start(keep_door, door);
    return door;
}

void door_close(struct door *door)
{
    if (!door)
        return;
    eventfd_write(door->stop, 1);
    pthread_join(door->thread, NULL);
    scope_close(&door->watch);
    scope_close(&door->stop);
    g_free(door->state);
    g_free(door);
}

bool door_has_daemon(const char *state)
{
    g_autofree char *path = path_join(state, "lock");
    AUTO_CLOSE int lock = open(path, O_RDONLY | O_CLOEXEC);
    return lock >= 0 && flock(lock, LOCK_SH | LOCK_NB);
}

static struct error *await_answer(const char *state, int64_t deadline,
                                  const struct channel *listener, struct channel *channel)
{
    while (!channel_await_input(listener, LOOK_MS / 5)) {
        if (!door_has_daemon(state))
            return error_new(ERROR_NOT_MOUNTED, "no daemon has the state directory %s", state);
        if (clock_steady() >= deadline)
            return error_new(ERROR_TIMED_OUT,
                             "the daemon that has the state directory %s does not answer: it is "
                             "starting or stopping, or of an older release",
                             state);
    }
    channel->fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC);
    return channel->fd < 0 ? error_system(errno, "the socket in %s", state) : NULL;
}

/* Root may knock at another user's daemon. The directory keeps everybody else out. */
struct error *door_knock(const char *state, int64_t deadline, struct channel *channel)
{
    AUTO_CHANNEL listener = {.fd = -1};
    g_autofree char *unique = random_name(), *name = g_strconcat(SOCKET_PREFIX, unique, NULL);
    g_autofree char *early = path_join(state, name),
                    *path = g_strconcat(state, "/" KNOCK_PREFIX, unique, NULL);
    mode_t mask = umask(0);
    struct error *error = channel_open_socket(state, name, true, &listener.fd);
    umask(mask);
    /* A daemon that starts clears the first name away. */
    if (!error && rename(early, path))
        error = error_new(ERROR_BUSY, "the socket in %s: %s", state, g_strerror(errno));
    error = error ?: await_answer(state, deadline, &listener, channel);
    unlink(early);
    unlink(path);
    return error;
}
