#include "control/server.h"

#include <sys/socket.h>

#include "base/log.h"
#include "base/scope.h"
#include "control/channel.h"
#include "control/door.h"
#include "control/handlers.h"
#include "control/requests.h"
#include "control/shares.h"
#include "ops/guests.h"
#include "ops/lock.h"

/* A promotion has up to four connections, and waits in one while it holds the others. */
#define MAX_CLIENTS 4096
#define LOCK_PATIENCE (5 * SECOND)

#define OFFER_TIME (30 * SECOND)

struct server {
    struct volume *volume;
    const char *state;
    struct pool *handlers;
    struct shares *shares;
    struct door *door;
    const char *name; /* as in XATTR_DAEMON; NULL without a mount */
    atomic_bool stopping;

    pthread_mutex_t lock;
    pthread_cond_t left; /* a connection has, with what it held */
    bool takes_no_files; /* the volume's open files are about to be given up */
    GQueue active;       /* struct connection */
    GQueue watchers;     /* struct connection, waiting for the daemon to end */
};

struct connection {
    struct server *server;
    struct channel channel;
    struct peer peer;
    bool through_mount;
    struct share *share; /* while it is active */
    atomic_bool dismissed;
    int64_t timeout; /* NEVER for none */
    int mark;        /* on the id of a change that it has announced, or -1 */
    bool has_lock;
    bool attends;    /* it stays after its answer, and keeps a daemon without a mount running */
    bool uses_files; /* it needs the open files of fs; under the server's lock */
    bool watches;    /* it stays after its answer, for the daemon's end */
    char *offer;     /* the path of a socket that waits for its client, or NULL */
    struct channel listener;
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

/* A change waits until the client has its id, since a daemon that dies takes along what is on its
 * way. The mark tells a client that has lost the connection when the journal has the last word. */
static struct error *tell(void *context, json_t *message)
{
    struct connection *connection = context;
    json_auto_t *answer = NULL;
    int64_t id = number_in(message, "announced");
    if (id) {
        scope_close(&connection->mark);
        connection->mark = directory_mark(connection->server->state, id);
    }
    if (connection->mark < 0)
        json_object_del(message, "state");
    struct error *error = channel_send(&connection->channel, message);
    if (error) /* an answer that lacks a part must not end with "done" */
        shutdown(connection->channel.fd, SHUT_RDWR);
    if (error || !id)
        return error;
    TRY(channel_receive(&connection->channel, KIB, &answer));
    return answer ? share_begin_change(connection->share)
                  : error_new(ERROR_INTERRUPTED, "the client has gone");
}

static struct error *take_lock(struct connection *connection, const struct caller *caller,
                               json_t *message)
{
    g_autofree char *name = text_in(message, "name");
    struct guest starter = {0};
    const struct guest *whose = connection->peer.guest;
    if (!whose && lock_is_of_guest(connection->server->volume->journal, name, &starter.uid))
        whose = &starter;
    TRY(share_lock(connection->share, caller, whose, name, deadline_after(connection->timeout)));
    connection->has_lock = true;
    return NULL;
}

static struct error *receive_request(struct connection *connection, const struct caller *caller,
                                     json_t **message)
{
    struct channel *channel = &connection->channel;
    size_t limit = connection->peer.is_owner ? CHANNEL_MAX_MESSAGE : SMALL_GUEST_MESSAGE;
    struct error *error = channel_receive(channel, limit, message);
    if (!error || !connection->peer.guest || channel->received->len <= limit)
        return error;
    error_free(error);
    TRY(share_await_large_message(connection->share, caller));
    TRY(channel_receive(channel, LARGE_GUEST_MESSAGE, message));
    /* A hold may last for long, and must not keep that much memory. */
    g_autoptr(GString) large = channel->received;
    channel->received = g_string_new_len(large->str, (gssize)large->len);
    return NULL;
}

/* For a connection that does not keep the mount busy, and outlives it. The socket takes one client
 * and goes, so that a copy of the state directory meets none. */
static struct error *offer_socket(struct connection *connection, json_t *reply)
{
    const struct server *server = connection->server;
    g_autofree char *unique = random_name(), *name = g_strconcat(SOCKET_PREFIX, unique, NULL);
    put_packed(reply, "{ss}", "socket", name);
    TRY(channel_open_socket(server->state, name, true, &connection->listener.fd));
    connection->offer = g_build_filename(server->state, name, NULL);
    return NULL;
}

static void admit(struct server *server, int fd, const struct peer *peer, bool through_mount);

/* Whoever can enter the state directory has the whole volume in it. */
void server_admit(struct server *server, int fd)
{
    struct ucred who = {.uid = -1};
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &who, &(socklen_t){sizeof who});
    g_autoptr(GPtrArray) whole = g_ptr_array_new();
    g_ptr_array_add(whole, "");
    struct peer peer = {
        {who.uid, who.gid, who.pid, ""}, uid_owns_mount(who.uid), whole, whole, NULL};
    admit(server, fd, &peer, false);
}

static void accept_client(const struct connection *connection)
{
    bool came = false;
    for (int64_t deadline = clock_steady() + OFFER_TIME;
         !came && !connection->server->stopping && clock_steady() < deadline;)
        came = channel_await_input(&connection->listener, 100);
    unlink(connection->offer);
    int fd = came ? accept4(connection->listener.fd, NULL, NULL, SOCK_CLOEXEC) : -1;
    if (fd >= 0)
        server_admit(connection->server, fd);
}

/* A connection through the mount keeps that busy, so an unmount ends its request. */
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

static struct error *note_use_of_files(struct connection *connection)
{
    LOCKED(&connection->server->lock);
    connection->uses_files = true;
    connection->dismissed |= connection->server->takes_no_files;
    return check(connection);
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
    channel_close(&connection->listener);
    scope_close(&connection->mark);
    peer_unref(&connection->peer);
    g_free(connection->offer);
    g_free(connection);
}

/* Whoever was waiting for the daemon's end as its last command is that no longer. */
static struct error *attend(struct connection *connection, json_t *message, json_t *reply)
{
    struct server *server = connection->server;
    const struct config *config = server->volume->config;
    /* A reader that was running must know as much as a new one, which also starts in an outage. */
    if (flag_in(message, "joins") && config->read_only && !config->mountpoint)
        log_error(LOG_INFO, remote_catch_up(server->volume->remote, false));
    field_put_text(reply, "store", server->volume->store->name);
    field_put_text(reply, "endpoint", config->store.endpoint);
    field_put_text(reply, "daemon", server->name);
    LOCKED(&server->lock);
    connection->attends = true;
    for (struct connection *watcher;
         !config->mountpoint && (watcher = g_queue_pop_head(&server->watchers));) {
        answer(watcher, json_pack("{sb}", "goes_on", true), NULL);
        connection_free(watcher);
    }
    return NULL;
}

/* What concerns the connections is answered here. */
static struct error *dispatch(struct connection *connection, json_t *reply, struct request **held)
{
    struct server *server = connection->server;
    const struct peer *peer = &connection->peer;
    json_auto_t *message = NULL;
    struct caller caller = {peer, check, tell, connection, &connection->channel};
    TRY(receive_request(connection, &caller, &message));
    TRY(request_timeout(message, &connection->timeout));
    bool local = peer->is_owner && !connection->through_mount;
    if (has_word(message, "op", "daemon") && !is_other_user(peer)) {
        put_state(put_packed(reply, "{sI}", "drain", server->volume->config->drain), server->state);
        return NULL;
    }
    if (has_word(message, "op", "socket") && !is_other_user(peer))
        return offer_socket(connection, reply);
    if (has_word(message, "op", "lock") && (peer->is_owner || peer->guest))
        return take_lock(connection, &caller, message);
    if (has_word(message, "op", "dismiss") && local)
        return dismiss(server, reply);
    if (has_word(message, "op", "attend") && local)
        return note_use_of_files(connection) ?: attend(connection, message, reply);
    connection->watches = has_word(message, "op", "unmount") && local;
    if (!connection->watches && request_uses_files(message))
        TRY(note_use_of_files(connection));
    return connection->watches ? NULL
                               : request_serve(server->volume, &caller, message, reply, held);
}

static void leave(struct connection *connection)
{
    struct server *server = connection->server;
    LOCKED(&server->lock);
    g_queue_remove(&server->active, connection);
    share_free(connection->share);
    pthread_cond_broadcast(&server->left);
}

/* One whose process has ended may not have left yet, and will not wait for the daemon's end. */
static bool has_attendant(const struct server *server)
{
    for (const GList *link = server->active.head; link; link = link->next) {
        const struct connection *connection = link->data;
        if (connection->attends && !channel_is_closed(&connection->channel))
            return true;
    }
    return false;
}

/* Keeps an unmount, or the last command of a daemon without a mount, for the daemon's end, and
 * drops those that have given up. Its short answer does not block, and comes under the lock, since
 * from then on it may be dropped too. */
static bool add_watcher(struct connection *connection, json_t *reply)
{
    struct server *server = connection->server;
    LOCKED(&server->lock);
    bool is_last =
        connection->attends && !server->volume->config->mountpoint && !has_attendant(server);
    if (!connection->watches && !is_last)
        return false;
    for (unsigned i = server->watchers.length; i-- > 0;)
        if (channel_is_closed(
                &((struct connection *)g_queue_peek_nth(&server->watchers, i))->channel))
            connection_free(g_queue_pop_nth(&server->watchers, i));
    g_queue_push_tail(&server->watchers, connection);
    field_put_flag(reply, "last", is_last);
    answer(connection, reply, NULL);
    return true;
}

static void serve(void *argument)
{
    struct connection *connection = argument;
    struct request *held = NULL;
    json_t *reply = json_object();
    AUTO_ERROR *error = dispatch(connection, reply, &held);
    share_end_request(connection->share);
    if (held || connection->has_lock || connection->attends) {
        answer(connection, reply, NULL);
        while (!channel_await_input(&connection->channel, -1)) {
        }
        reply = json_object();
        error = request_release(held);
    }
    leave(connection);
    if (add_watcher(connection, reply))
        return;
    answer(connection, reply, error);
    if (connection->offer) {
        shutdown(connection->channel.fd, SHUT_RDWR); /* which ends an attribute's value */
        accept_client(connection);
    }
    connection_free(connection);
}

/* The owner's reader of a long answer may pause for as long as the daemon runs. */
static void admit(struct server *server, int fd, const struct peer *peer, bool through_mount)
{
    struct channel channel = {fd, .stopping = peer->is_owner ? &server->stopping : NULL};
    struct connection *connection = NEW(struct connection, server, channel, *peer, through_mount,
                                        .mark = -1, .listener.fd = -1);
    peer_ref(peer);
    struct timeval patience = {.tv_sec = 30}, moment = {.tv_sec = 1};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, peer->is_owner ? &moment : &patience, sizeof moment);
    LOCKED(&server->lock);
    connection->share = server->stopping ? NULL : share_new(server->shares, &connection->peer);
    if (!connection->share) {
        AUTO_ERROR *refusal =
            check(connection) ?: error_new(ERROR_BUSY, "the daemon has too many requests");
        answer(connection, json_object(), refusal);
        connection_free(connection);
        return;
    }
    g_queue_push_tail(&server->active, connection);
    pool_submit(server->handlers, serve, connection, false);
}

static void admit_from_mount(void *server, int socket, const struct peer *peer)
{
    admit(server, socket, peer, true);
}

static void admit_at_door(void *server, int socket)
{
    server_admit(server, socket);
}

struct server *server_new(struct volume *volume)
{
    const char *state = journal_directory(volume->journal);
    g_autoptr(GDir) names = g_dir_open(state, 0, NULL);
    for (const char *name; names && (name = g_dir_read_name(names));) {
        g_autofree char *path = g_build_filename(state, name, NULL);
        if (g_str_has_prefix(name, SOCKET_PREFIX)) /* of a daemon that was killed */
            unlink(path);
    }
    return NEW(struct server, volume, state, pool_new(MAX_CLIENTS), shares_new(LOCK_PATIENCE),
               .lock = PTHREAD_MUTEX_INITIALIZER, .left = PTHREAD_COND_INITIALIZER);
}

void server_open_door(struct server *server, const char *name)
{
    server->name = name;
    server->door = door_open(server->state, admit_at_door, server);
}

bool server_await_desertion(struct server *server, int64_t deadline, bool stops)
{
    LOCKED(&server->lock);
    while (server->active.length > 0 && clock_wait(&server->left, &server->lock, deadline)) {
    }
    server->stopping |= stops && server->active.length == 0;
    return server->active.length == 0;
}

static bool dismiss_users_of_files(struct server *server)
{
    bool found = false;
    for (const GList *link = server->active.head; link; link = link->next) {
        struct connection *connection = link->data;
        if (connection->uses_files) {
            connection->dismissed = found = true;
            shutdown(connection->channel.fd, SHUT_RDWR);
        }
    }
    return found;
}

void server_close_door(struct server *server)
{
    g_clear_pointer(&server->door, door_close);
    LOCKED(&server->lock);
    server->takes_no_files = true;
    while (dismiss_users_of_files(server))
        clock_wait(&server->left, &server->lock, NEVER);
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
    g_clear_pointer(&server->door, door_close);
    pthread_mutex_lock(&server->lock);
    server->stopping = true;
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
    shares_free(server->shares);
    g_free(server);
}
