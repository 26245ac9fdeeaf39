#include "control/server.h"

#include <sys/socket.h>

#include "base/scope.h"
#include "control/channel.h"
#include "control/requests.h"
#include "ops/lock.h"

/* A promotion has up to four connections, and waits in one while it holds the others. */
#define MAX_CLIENTS 4096
/* Other users get a share only, so that they cannot lock the owner out. */
#define MAX_GUESTS 64
#define MAX_GUEST_MESSAGE (64 * KIB)

struct server {
    struct volume *volume;
    char *state;
    struct pool *handlers;
    atomic_bool stopping;

    pthread_mutex_t lock;
    pthread_cond_t unlocked;
    int listener; /* -1 until an unmount has asked for it */
    pthread_t acceptor;
    GQueue active;   /* struct connection */
    GQueue watchers; /* struct connection, waiting for the daemon to end */
    unsigned guests;
};

struct connection {
    struct server *server;
    struct channel channel;
    struct peer peer;
    bool through_mount;
    atomic_bool dismissed;
    int64_t timeout; /* NEVER for none */
    int mark;        /* on the id of a change that it has announced, or -1 */
    char *lock;      /* the name that it holds, or NULL; under the server's lock */
};

/* The owner too has only a guest's rights when asking through an attribute, as an unmount does. */
static bool is_other_user(const struct peer *peer)
{
    return !uid_owns_mount(peer->actor.uid);
}

static struct error *check(void *context)
{
    const struct connection *connection = context;
    if (connection->server->stopping || connection->dismissed)
        return error_new(ERROR_INTERRUPTED,
                         "the mount is stopping; its next start goes on from here");
    return channel_is_closed(&connection->channel)
               ? error_new(ERROR_INTERRUPTED, "the client has gone")
               : NULL;
}

static struct error *tell(void *context, json_t *message)
{
    return channel_send(&((struct connection *)context)->channel, message);
}

/* The change waits until the client has its id, since a daemon that dies takes along what is on its
 * way. The mark tells a client that has lost the connection when the journal has the last word. */
static struct error *announce(void *context, int64_t id, json_t *message)
{
    struct connection *connection = context;
    json_auto_t *answer = NULL;
    scope_close(&connection->mark);
    connection->mark = directory_mark(connection->server->state, id);
    if (connection->mark < 0)
        json_object_del(message, "state");
    TRY(tell(connection, message));
    TRY(channel_receive(&connection->channel, KIB, &answer));
    return answer ? NULL : error_new(ERROR_INTERRUPTED, "the client has gone");
}

static int holds_lock(const void *connection, const void *name)
{
    return g_strcmp0(((const struct connection *)connection)->lock, name);
}

static struct error *take_lock(struct connection *connection, json_t *message)
{
    struct server *server = connection->server;
    int64_t deadline = connection->timeout == NEVER ? NEVER : clock_steady() + connection->timeout;
    g_autofree char *name = text_in(message, "name");
    if (!name)
        return error_new(ERROR_USAGE, "the request has no valid name");
    LOCKED(&server->lock);
    while (g_queue_find_custom(&server->active, name, holds_lock)) {
        TRY(check(connection));
        if (clock_steady() >= deadline)
            return error_new(ERROR_TIMED_OUT, "another process is still working on it");
        clock_wait(&server->unlocked, &server->lock,
                   MIN(deadline, clock_steady() + 200 * MILLISECOND));
    }
    connection->lock = g_steal_pointer(&name);
    return NULL;
}

static void admit(struct server *server, int fd, const struct peer *peer, bool through_mount);

static void *accept_clients(void *argument)
{
    struct server *server = argument;
    g_autoptr(GPtrArray) whole = g_ptr_array_new();
    g_ptr_array_add(whole, "");
    while (!server->stopping) {
        struct ucred who = {.uid = -1};
        int fd = accept4(server->listener, NULL, NULL, SOCK_CLOEXEC);
        if (fd < 0) {
            clock_sleep(server->stopping ? 0 : 50 * MILLISECOND);
            continue;
        }
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &who, &(socklen_t){sizeof who});
        admit(
            server, fd,
            &(struct peer){{who.uid, who.gid, who.pid, ""}, uid_owns_mount(who.uid), whole, whole},
            false);
    }
    return NULL;
}

/* An unmount must hear of the daemon's end, when there is no mount to ask through. */
static struct error *listen_in_state(struct server *server, json_t *reply)
{
    json_object_set_new(reply, "drain", json_integer(server->volume->config->drain));
    request_put_state(reply, server->state);
    LOCKED(&server->lock);
    if (server->listener >= 0 || server->stopping)
        return NULL;
    TRY(channel_listen(server->state, &server->listener));
    server->acceptor = thread_start(accept_clients, server);
    return NULL;
}

/* Commands that wait keep the mount busy, so an unmount sends them away. */
static struct error *dismiss(struct server *server, json_t *reply)
{
    int64_t count = 0;
    LOCKED(&server->lock);
    for (const GList *link = server->active.head; link; link = link->next) {
        struct connection *other = link->data;
        other->dismissed = other->through_mount;
        count += other->through_mount;
    }
    field_put_number(reply, "count", count);
    return NULL;
}

/* What concerns the connections is answered here. Sets *watches for one that awaits the end. */
static struct error *dispatch(struct connection *connection, json_t *reply, struct request **held,
                              bool *watches)
{
    struct server *server = connection->server;
    const struct peer *peer = &connection->peer;
    json_auto_t *message = NULL;
    TRY(channel_receive(&connection->channel,
                        peer->is_owner ? CHANNEL_MAX_MESSAGE : MAX_GUEST_MESSAGE, &message));
    TRY(request_timeout(message, &connection->timeout));
    bool local = peer->is_owner && !connection->through_mount;
    if (request_is(message, "listen") && !is_other_user(peer))
        return listen_in_state(server, reply);
    if (request_is(message, "lock") && peer->is_owner)
        return take_lock(connection, message);
    if (request_is(message, "dismiss") && local)
        return dismiss(server, reply);
    *watches = request_is(message, "unmount") && local;
    struct caller caller = {peer, check, tell, announce, connection};
    return *watches ? NULL : request_serve(server->volume, &caller, message, reply, held);
}

/* Takes the reply. A client that has gone needs none. */
static void answer(struct connection *connection, json_t *reply, const struct error *error)
{
    reply_put_error(reply, error);
    error_free(channel_send(&connection->channel, reply));
}

static void connection_free(struct connection *connection)
{
    channel_close(&connection->channel);
    scope_close(&connection->mark);
    g_ptr_array_unref(connection->peer.visible);
    g_ptr_array_unref(connection->peer.writable);
    g_free(connection->lock);
    g_free(connection);
}

static void leave(struct connection *connection, bool watches)
{
    struct server *server = connection->server;
    LOCKED(&server->lock);
    g_queue_remove(&server->active, connection);
    server->guests -= is_other_user(&connection->peer);
    if (watches)
        g_queue_push_tail(&server->watchers, connection);
    if (connection->lock)
        pthread_cond_broadcast(&server->unlocked);
}

static void serve(void *argument)
{
    struct connection *connection = argument;
    struct request *held = NULL;
    bool watches = false;
    json_t *reply = json_object();
    AUTO_ERROR *error = dispatch(connection, reply, &held, &watches);
    if (held || connection->lock) {
        answer(connection, reply, NULL);
        channel_await_input(&connection->channel);
        reply = json_object();
        error = request_release(held);
    }
    leave(connection, watches);
    answer(connection, reply, error);
    if (!watches)
        connection_free(connection);
}

/* The owner's reader of a long answer may pause for as long as it likes. */
static void admit(struct server *server, int fd, const struct peer *peer, bool through_mount)
{
    struct connection *connection = g_new(struct connection, 1);
    *connection = (struct connection){server, {.fd = fd}, *peer, through_mount, .mark = -1};
    g_ptr_array_ref(peer->visible);
    g_ptr_array_ref(peer->writable);
    struct timeval patience = {.tv_sec = 30};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    if (!peer->is_owner)
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    LOCKED(&server->lock);
    if (is_other_user(peer) && server->guests >= MAX_GUESTS) {
        AUTO_ERROR *busy = error_new(ERROR_BUSY, "the daemon has too many requests");
        answer(connection, json_object(), busy);
        connection_free(connection);
        return;
    }
    server->guests += is_other_user(peer);
    g_queue_push_tail(&server->active, connection);
    pool_submit(server->handlers, serve, connection, false);
}

static void admit_from_mount(void *server, int socket, const struct peer *peer)
{
    admit(server, socket, peer, true);
}

struct server *server_new(struct volume *volume)
{
    struct server *server = g_new(struct server, 1);
    *server = (struct server){.volume = volume,
                              .state = g_strdup(journal_directory(volume->journal)),
                              .handlers = pool_new(MAX_CLIENTS),
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .unlocked = PTHREAD_COND_INITIALIZER,
                              .listener = -1};
    channel_unlink(server->state); /* of a daemon that was killed */
    return server;
}

struct command_server server_for_mount(struct server *server)
{
    return (struct command_server){admit_from_mount, server};
}

int64_t server_drain_time(struct server *server)
{
    LOCKED(&server->lock);
    for (const GList *link = server->watchers.tail; link; link = link->prev) {
        const struct connection *watcher = link->data;
        if (watcher->timeout != NEVER && !channel_is_closed(&watcher->channel))
            return watcher->timeout;
    }
    return server->volume->config->drain;
}

void server_stop(struct server *server)
{
    if (!server)
        return;
    pthread_mutex_lock(&server->lock);
    server->stopping = true;
    pthread_mutex_unlock(&server->lock);
    if (server->listener >= 0) {
        channel_unlink(server->state);
        shutdown(server->listener, SHUT_RDWR);
        pthread_join(server->acceptor, NULL);
    }
    pthread_mutex_lock(&server->lock);
    for (const GList *link = server->active.head; link; link = link->next)
        shutdown(((struct connection *)link->data)->channel.fd, SHUT_RD);
    pthread_mutex_unlock(&server->lock);
    pool_free(server->handlers);
}

void server_close(struct server *server, const struct error *outcome)
{
    if (!server)
        return;
    for (struct connection *watcher; (watcher = g_queue_pop_head(&server->watchers));) {
        answer(watcher, json_object(), outcome);
        connection_free(watcher);
    }
    scope_close(&server->listener);
    g_free(server->state);
    g_free(server);
}
