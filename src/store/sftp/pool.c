#include "store/sftp/pool.h"

#include "base/clock.h"
#include "base/scope.h"

/* A server works on one request of a session at a time, and ssh encrypts on one core. */
#define MAX_CONNECTIONS 4
#define BUSY_CALLS 2
/* For a wrong host key or setting. A refused login is for store/logins.h. */
#define PAUSE_AFTER_REFUSAL (5 * SECOND)
#define PAUSE_OF_GROWTH (60 * SECOND)

struct slot {
    struct sftp_connection *connection;
    unsigned calls;
};

struct sftp_pool {
    char **command;
    const struct store *store;

    pthread_mutex_t lock;
    GArray *slots;
    int64_t grow_at, retry_at;
    struct error *refusal; /* the answer to all calls until retry_at */
};

struct sftp_pool *sftp_pool_new(char **command, const struct store *store)
{
    return NEW(struct sftp_pool, command, store, .lock = PTHREAD_MUTEX_INITIALIZER,
               .slots = g_array_new(FALSE, FALSE, sizeof(struct slot)));
}

static struct slot *slot_at(const struct sftp_pool *pool, unsigned index)
{
    return &g_array_index(pool->slots, struct slot, index);
}

void sftp_pool_free(struct sftp_pool *pool)
{
    for (unsigned i = 0; i < pool->slots->len; i++)
        sftp_connection_free(slot_at(pool, i)->connection);
    g_array_unref(pool->slots);
    error_free(pool->refusal);
    g_strfreev(pool->command);
    g_free(pool);
}

struct usage {
    struct slot *idlest, *logging_in;
    unsigned ready;
    bool turned_away;
};

/* Also drops the connections that have ended. */
static struct usage inspect_slots(struct sftp_pool *pool)
{
    struct usage usage = {0};
    for (unsigned i = 0; i < pool->slots->len; i++) {
        struct slot *slot = slot_at(pool, i);
        enum sftp_state state = sftp_connection_state(slot->connection);
        usage.turned_away |= state == SFTP_TURNED_AWAY;
        usage.ready += state == SFTP_READY;
        if (state == SFTP_LOGGING_IN) {
            usage.logging_in = slot;
        } else if (state == SFTP_READY) {
            if (!usage.idlest || slot->calls < usage.idlest->calls)
                usage.idlest = slot;
        } else if (!slot->calls) {
            sftp_connection_free(slot->connection);
            g_array_remove_index(pool->slots, i--);
        }
    }
    return usage;
}

static struct error *add_connection(struct sftp_pool *pool, unsigned calls,
                                    struct sftp_connection **connection)
{
    TRY(sftp_connection_start(pool->command, pool->store, connection));
    g_array_append_vals(pool->slots, &(struct slot){*connection, calls}, 1);
    return NULL;
}

/* Logins go one at a time, because sshd drops some when many are under way. */
static struct error *choose(struct sftp_pool *pool, struct sftp_connection **connection)
{
    LOCKED(&pool->lock);
    struct usage usage = inspect_slots(pool);
    struct slot *slot = usage.idlest ?: usage.logging_in;
    if (!slot)
        return clock_steady() < pool->retry_at ? error_copy(pool->refusal)
                                               : add_connection(pool, 1, connection);
    *connection = slot->connection;
    if (usage.turned_away && usage.ready)
        pool->grow_at = clock_steady() + PAUSE_OF_GROWTH;
    if (slot->calls++ >= BUSY_CALLS && !usage.logging_in && clock_steady() >= pool->grow_at &&
        usage.ready < MIN(pool->store->connections, MAX_CONNECTIONS))
        error_free(add_connection(pool, 0, &(struct sftp_connection *){NULL}));
    return NULL;
}

static void note_refusal(struct sftp_pool *pool, const struct error *refusal)
{
    LOCKED(&pool->lock);
    error_free(pool->refusal);
    pool->refusal = error_copy(refusal);
    pool->retry_at = clock_steady() + PAUSE_AFTER_REFUSAL;
}

struct error *sftp_pool_take(struct sftp_pool *pool, struct sftp_connection **connection)
{
    TRY(choose(pool, connection));
    struct error *error = sftp_connection_await_login(*connection);
    if (error_is(error, ERROR_PERMANENT))
        note_refusal(pool, error);
    if (error)
        sftp_pool_return(pool, g_steal_pointer(connection));
    return error;
}

void sftp_pool_return(struct sftp_pool *pool, struct sftp_connection *connection)
{
    LOCKED(&pool->lock);
    for (unsigned i = 0; i < pool->slots->len; i++)
        slot_at(pool, i)->calls -= slot_at(pool, i)->connection == connection;
}
