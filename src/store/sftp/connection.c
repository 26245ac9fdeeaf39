#include "store/sftp/connection.h"

#include "base/clock.h"
#include "base/lease.h"
#include "base/pool.h"
#include "base/scope.h"
#include "base/sync.h"
#include "store/logins.h"
#include "store/sftp/ssh.h"

struct sftp_connection {
    const struct store *store;
    struct sftp_features features;
    pthread_t reader;
    struct semaphore sending; /* keeps packets whole */

    pthread_mutex_t lock;
    pthread_cond_t login_ended;
    enum sftp_state state;
    struct error *failure;
    GHashTable *unanswered; /* requests by id */
    uint32_t last_id;
    int64_t extra_patience; /* of all those: the server may work on one at a time */

    struct login login; /* the reader's */
    struct ssh ssh;
};

static void request_free(struct sftp_request *request)
{
    g_bytes_unref(request->reply);
    g_free(request);
}

/* With the lock held. */
static void give_up(struct sftp_connection *connection, struct error *cause)
{
    if (connection->failure) {
        error_free(cause);
        return;
    }
    connection->failure = cause;
    connection->state = connection->state == SFTP_READY ? SFTP_LOST : SFTP_TURNED_AWAY;
    ssh_hang_up(&connection->ssh);
    pthread_cond_broadcast(&connection->login_ended);
    GHashTableIter requests;
    g_hash_table_iter_init(&requests, connection->unanswered);
    for (struct sftp_request *request; g_hash_table_iter_next(&requests, NULL, (void **)&request);)
        if (request->wake)
            pthread_cond_signal(request->wake);
}

/* With the lock held, for a thread that has waited since the given time. */
static bool may_go_on(struct sftp_connection *connection, int64_t since)
{
    int64_t silence = clock_steady() - MAX(since, connection->ssh.last_progress);
    if (connection->store->cancelled) {
        give_up(connection, store_cancellation());
    } else if (connection->state == SFTP_READY &&
               silence > connection->store->stall_timeout + connection->extra_patience) {
        give_up(connection, store_silence(silence));
    }
    return !connection->failure;
}

static struct error *hand_out_reply(struct sftp_connection *connection)
{
    g_autoptr(GBytes) reply = NULL;
    TRY(ssh_receive(&connection->ssh, NEVER, &reply));
    struct sftp_reader reader = sftp_reader_of(reply);
    sftp_take_number(&reader, 1);
    void *id = GUINT_TO_POINTER(sftp_take_number(&reader, 4));
    LOCKED(&connection->lock);
    struct sftp_request *request = g_hash_table_lookup(connection->unanswered, id);
    if (!request || reader.broken)
        return error_new(ERROR_GARBLED, "the server answered what was not asked");
    g_hash_table_steal(connection->unanswered, id);
    connection->extra_patience -= request->extra_patience;
    request->reply = g_steal_pointer(&reply);
    if (request->wake)
        pthread_cond_signal(request->wake);
    else
        request_free(request);
    return NULL;
}

static struct error *log_in(struct sftp_connection *connection)
{
    struct error *error = ssh_log_in(
        &connection->ssh, clock_steady() + connection->store->stall_timeout, &connection->features);
    if (connection->ssh.logged_in)
        login_accepted(&connection->login);
    else if (error_is(error, ERROR_LOGIN_REFUSED))
        error = login_refused(&connection->login, error, false);
    login_abandon(&connection->login);
    TRY(error);
    LOCKED(&connection->lock);
    if (!connection->failure)
        connection->state = SFTP_READY;
    pthread_cond_broadcast(&connection->login_ended);
    return NULL;
}

static void *read_replies(void *argument)
{
    struct sftp_connection *connection = argument;
    struct error *error = log_in(connection);
    while (!error)
        error = hand_out_reply(connection);
    LOCKED(&connection->lock);
    give_up(connection, error);
    return NULL;
}

struct error *sftp_connection_start(char *const *command, const struct store *store,
                                    struct sftp_connection **connection)
{
    struct child child;
    struct login login = {0};
    TRY(login_begin(store->logins, &login));
    struct error *error = child_start(command, &child);
    if (error) {
        login_abandon(&login);
        return error_wrap(error, "SFTP needs OpenSSH's client, or another in ssh_command");
    }
    *connection =
        NEW(struct sftp_connection, .store = store, .sending = SEMAPHORE_INITIALIZER(1),
            .lock = PTHREAD_MUTEX_INITIALIZER, .login_ended = PTHREAD_COND_INITIALIZER,
            .unanswered = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)request_free),
            .login = login, .ssh.child = child);
    (*connection)->reader = thread_start(read_replies, *connection);
    return NULL;
}

void sftp_connection_free(struct sftp_connection *connection)
{
    ssh_hang_up(&connection->ssh);
    pthread_join(connection->reader, NULL);
    child_clear(&connection->ssh.child);
    g_hash_table_unref(connection->unanswered);
    error_free(connection->failure);
    g_free(connection);
}

enum sftp_state sftp_connection_state(struct sftp_connection *connection)
{
    LOCKED(&connection->lock);
    return connection->state;
}

struct error *sftp_connection_await_login(struct sftp_connection *connection)
{
    LOCKED(&connection->lock);
    while (connection->state == SFTP_LOGGING_IN && may_go_on(connection, 0))
        clock_wait(&connection->login_ended, &connection->lock,
                   clock_steady() + STORE_WATCH_INTERVAL);
    return connection->state == SFTP_TURNED_AWAY ? error_copy(connection->failure) : NULL;
}

const struct sftp_features *sftp_connection_features(const struct sftp_connection *connection)
{
    return &connection->features;
}

struct sftp_request *sftp_request_new(struct sftp_connection *connection, pthread_cond_t *wake,
                                      int64_t extra_patience)
{
    LOCKED(&connection->lock);
    while (g_hash_table_contains(connection->unanswered, GUINT_TO_POINTER(++connection->last_id)))
        continue;
    struct sftp_request *request =
        NEW(struct sftp_request, connection->last_id, extra_patience, wake, NULL);
    g_hash_table_insert(connection->unanswered, GUINT_TO_POINTER(request->id), request);
    connection->extra_patience += extra_patience;
    return request;
}

struct error *sftp_request_await(struct sftp_connection *connection, struct sftp_request *request,
                                 GBytes **reply)
{
    int64_t since = clock_steady();
    LOCKED(&connection->lock);
    while (may_go_on(connection, since) && !request->reply)
        clock_wait(request->wake, &connection->lock, clock_steady() + STORE_WATCH_INTERVAL);
    if (!request->reply) {
        request->wake = NULL;
        return error_copy(connection->failure);
    }
    *reply = request->reply;
    g_free(request);
    return NULL;
}

void sftp_request_abandon(struct sftp_connection *connection, struct sftp_request *request)
{
    LOCKED(&connection->lock);
    if (request->reply)
        request_free(request);
    else
        request->wake = NULL;
}

/* Half a packet cannot be taken back, so the end of a lease ends the connection. */
static bool may_send(struct sftp_connection *connection, int64_t since)
{
    LOCKED(&connection->lock);
    struct error *expired = lease_check();
    if (expired)
        give_up(connection, expired);
    return may_go_on(connection, since);
}

void sftp_connection_send(struct sftp_connection *connection, const GByteArray *packets)
{
    struct sftp_bytes rest = {packets->data, packets->len};
    int64_t since = clock_steady();
    ACQUIRED(&connection->sending);
    while (rest.size && may_send(connection, since))
        ssh_send_some(&connection->ssh, &rest);
}
