#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/patience.h"
#include "base/pool.h"
#include "base/scope.h"
#include "base/text.h"
#include "control/request.h"

#define MAX_CLIENTS 256
/* Other users get a share only, so that they cannot lock the owner out. */
#define MAX_GUESTS 64
#define MAX_GUEST_MESSAGE (64 * KIB)

struct server {
    struct volume *volume;
    char *name;
    int fd;
    pthread_t acceptor;
    struct pool *handlers;
    atomic_bool stopping;

    pthread_mutex_t lock;
    GQueue active;   /* struct request */
    GQueue watchers; /* struct request, waiting for the daemon to end */
    unsigned guests;
};

struct error *request_check(const struct request *request)
{
    if (request->server->stopping)
        return error_new(ERROR_INTERRUPTED,
                         "the mount is stopping; its next start goes on from here");
    if (channel_is_closed(&request->channel))
        return error_new(ERROR_INTERRUPTED, "the client has gone");
    return clock_steady() < request->deadline ? NULL : error_new(ERROR_TIMED_OUT, "the time is up");
}

static struct error *handle_unmount(struct request *request)
{
    g_clear_pointer(&request->reply, json_decref);
    LOCKED(&request->server->lock);
    g_queue_push_tail(&request->server->watchers, request);
    return channel_send(&request->channel, json_pack("{sb}", "ready", true));
}

static const struct {
    const char *op;
    struct error *(*handle)(struct request *);
    bool for_guests; /* it tells and does no more than any user of the mount can */
} handlers[] = {
    {"sync", handle_sync, true},
    {"status", handle_status, true},
    {"unpublished", handle_unpublished, false},
    {"unmount", handle_unmount, false},
    {"batch", handle_batch, false},
    {"verify", handle_verify, false},
    {"footprint", handle_footprint, false},
    {"scratch-make", handle_scratch_make, false},
    {"scratch-find", handle_scratch_find, false},
    {"operation-new", handle_operation_new, false},
    {"operation-get", handle_operation_get, false},
    {"operation-await", handle_operation_await, false},
    {"operation-end", handle_operation_end, false},
    {"tx-begin", handle_tx_begin, false},
    {"tx-commit", handle_tx_commit, false},
    {"tx-abort", handle_tx_abort, false},
    {"tx-list", handle_tx_list, false},
    {"audit", handle_audit, false},
    {"replay", handle_replay, false},
    {"snapshot", handle_snapshot, false},
    {"restore", handle_restore, false},
    {"gc", handle_gc, false},
};

static bool has_ended(void *request)
{
    AUTO_ERROR *error = request_check(request);
    return error != NULL;
}

static struct error *dispatch(struct request *request)
{
    json_auto_t *message = NULL;
    const char *wrong = NULL;
    TRY(channel_receive(&request->channel,
                        request->privileged ? CHANNEL_MAX_MESSAGE : MAX_GUEST_MESSAGE, &message));
    request->fields = (struct fields){message, &wrong};
    g_autofree char *op = field_text(request->fields, "op");
    request->timeout = json_object_get(message, "timeout")
                           ? field_number(request->fields, "timeout", 0, NEVER / 2)
                           : NEVER;
    request->deadline = request->timeout == NEVER ? NEVER : clock_steady() + request->timeout;
    for (size_t i = 0; op && !wrong && i < G_N_ELEMENTS(handlers); i++) {
        if (!g_str_equal(op, handlers[i].op))
            continue;
        if (!request->privileged &&
            !(handlers[i].for_guests && request->volume->config->allow_other))
            return error_new(ERROR_NOT_PERMITTED, "only root and the mount's owner may do that");
        patience_watch(has_ended, request);
        struct error *error = handlers[i].handle(request);
        patience_watch(NULL, NULL);
        return error;
    }
    return error_new(ERROR_USAGE,
                     "the daemon does not know this request: mount again with this version");
}

static void answer_and_free(struct request *request, const struct error *error)
{
    json_t *reply = request->reply ? request->reply : json_object();
    json_object_set_new(reply, "exit", json_integer(exit_status_of(error)));
    field_put_text(reply, "message", error ? error->message : NULL);
    field_put_number(reply, "errnum", error ? error_errno(error) : 0);
    error_free(channel_send(&request->channel, reply));
    channel_close(&request->channel);
    g_free(request);
}

static void serve(void *argument)
{
    struct request *request = argument;
    struct server *server = request->server;
    AUTO_ERROR *error = dispatch(request);
    pthread_mutex_lock(&server->lock);
    g_queue_remove(&server->active, request);
    server->guests -= !request->privileged;
    pthread_mutex_unlock(&server->lock);
    if (request->reply)
        answer_and_free(request, error);
}

static void admit(struct server *server, int fd)
{
    struct request *request = g_new(struct request, 1);
    *request = (struct request){.server = server,
                                .volume = server->volume,

                                .channel.fd = fd,
                                .reply = json_object()};
    socklen_t size = sizeof request->peer;
    bool known = getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &request->peer, &size) == 0;
    request->privileged = known && (request->peer.uid == 0 || request->peer.uid == getuid());
    struct timeval patience = {.tv_sec = 30};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    LOCKED(&server->lock);
    if (!known || (!request->privileged && server->guests >= MAX_GUESTS)) {
        AUTO_ERROR *busy = error_new(ERROR_BUSY, "the daemon has too many requests");
        answer_and_free(request, busy);
        return;
    }
    server->guests += !request->privileged;
    g_queue_push_tail(&server->active, request);
    pool_submit(server->handlers, serve, request, false);
}

static void *accept_clients(void *argument)
{
    struct server *server = argument;
    while (!server->stopping) {
        int fd = accept4(server->fd, NULL, NULL, SOCK_CLOEXEC);
        if (fd >= 0)
            admit(server, fd);
        else if (!server->stopping)
            g_usleep(50000);
    }
    return NULL;
}

struct error *server_open(struct volume *volume, struct server **result)
{
    g_autofree char *unique = random_name();
    struct server *server = *result = g_new(struct server, 1);
    *server = (struct server){.volume = volume,
                              .name = g_strconcat("stagefs-", unique, NULL),
                              .lock = PTHREAD_MUTEX_INITIALIZER};
    return channel_listen(server->name, &server->fd);
}

const char *server_name(const struct server *server)
{
    return server->name;
}

void server_start(struct server *server)
{

    server->handlers = pool_new(MAX_CLIENTS);
    server->acceptor = thread_start(accept_clients, server);
}

int64_t server_drain_time(struct server *server)
{
    LOCKED(&server->lock);
    for (const GList *link = server->watchers.tail; link; link = link->prev) {
        const struct request *watcher = link->data;
        if (watcher->timeout != NEVER && !channel_is_closed(&watcher->channel))
            return watcher->timeout;
    }
    return server->volume->config->drain;
}

void server_stop(struct server *server)
{
    if (!server || !server->handlers)
        return;
    server->stopping = true;
    shutdown(server->fd, SHUT_RDWR);
    pthread_join(server->acceptor, NULL);
    pthread_mutex_lock(&server->lock);
    for (const GList *link = server->active.head; link; link = link->next)
        shutdown(((struct request *)link->data)->channel.fd, SHUT_RD);
    pthread_mutex_unlock(&server->lock);
    g_clear_pointer(&server->handlers, pool_free);
}

void server_close(struct server *server, const struct error *outcome)
{
    if (!server)
        return;
    for (struct request *watcher; (watcher = g_queue_pop_head(&server->watchers));)
        answer_and_free(watcher, outcome);
    scope_close(&server->fd);
    g_free(server->name);
    g_free(server);
}
