#include "store/sftp/call.h"

#include <string.h>

#include "base/lease.h"

#define SEND_THRESHOLD (128 * KIB)

static void send_queued(struct sftp_call *call)
{
    if (call->unsent->len)
        sftp_connection_send(call->connection, call->unsent);
    g_byte_array_set_size(call->unsent, 0);
}

void sftp_ask(struct sftp_call *call, enum sftp_type type, const char *fields, ...)
{
    struct sftp_request *request =
        sftp_request_new(call->connection, &call->wake, call->extra_patience);
    call->extra_patience = 0;
    if (type == SFTP_READ || type == SFTP_WRITE)
        lease_spare_call();
    g_queue_push_tail(&call->requests, request);
    va_list values;
    va_start(values, fields);
    sftp_encode_list(call->unsent, type, request->id, fields, values);
    va_end(values);
    if (call->unsent->len >= SEND_THRESHOLD)
        send_queued(call);
}

struct error *sftp_await(struct sftp_call *call, enum sftp_type wanted)
{
    send_queued(call);
    g_clear_pointer(&call->packet, g_bytes_unref);
    TRY(sftp_request_await(call->connection, g_queue_pop_head(&call->requests), &call->packet));
    call->reply = sftp_reader_of(call->packet);
    return sftp_parse_reply(&call->reply, wanted);
}

struct error *sftp_await_item(struct sftp_call *call, struct store_item *item)
{
    TRY(sftp_await(call, SFTP_ATTRS));
    return sftp_parse_item(&call->reply, item);
}

struct error *sftp_await_handle(struct sftp_call *call)
{
    TRY(sftp_await(call, SFTP_HANDLE));
    struct sftp_bytes handle = sftp_take_bytes(&call->reply);
    if (call->reply.broken || handle.size > sizeof call->handle_data)
        return sftp_malformed();
    call->handle =
        (struct sftp_bytes){memcpy(call->handle_data, handle.data, handle.size), handle.size};
    return NULL;
}

void sftp_await_rest(struct sftp_call *call)
{
    while (call->requests.length)
        error_free(sftp_await(call, SFTP_STATUS));
}

void sftp_ask_to_close(struct sftp_call *call)
{
    if (call->handle.data)
        sftp_ask(call, SFTP_CLOSE, "b", &call->handle);
    call->handle.data = NULL;
}

static void leave_connection(struct sftp_call *call)
{
    if (!call->connection)
        return;
    sftp_ask_to_close(call);
    send_queued(call);
    while (call->requests.length)
        sftp_request_abandon(call->connection, g_queue_pop_head(&call->requests));
    sftp_pool_return(call->sftp->pool, g_steal_pointer(&call->connection));
}

void sftp_call_end(struct sftp_call *call)
{
    leave_connection(call);
    g_byte_array_unref(call->unsent);
    g_bytes_unref(call->packet);
    g_free(call->path);
}

static struct error *require(const struct store_item *item, enum sftp_wanted wanted,
                             const char *what)
{
    if (wanted & 1 << item->type)
        return NULL;
    if (item->type == STORE_NOTHING)
        return error_new(ERROR_ABSENT, "%s does not exist", what);
    return error_new(ERROR_ABSENT, "%s is not a %s", what,
                     wanted & SFTP_FILE ? "regular file" : "directory");
}

struct error *sftp_require(const struct sftp_call *call, enum sftp_wanted wanted)
{
    return require(&call->found, wanted, "it");
}

static struct error *await_finding(struct sftp_call *call, struct store_item *found)
{
    *found = (struct store_item){.type = STORE_NOTHING};
    return error_ignore(sftp_await_item(call, found), ERROR_ABSENT);
}

char *sftp_path(const struct address *address, const char *key)
{
    return g_build_path("/", *address->path ? address->path : ".", key, NULL);
}

struct error *sftp_look(struct sftp_call *call, const char *key, struct store_item *found)
{
    TRY(store_check_key(key));
    g_autofree char *path = sftp_path(&call->sftp->address, key);
    for (char *slash = path + strlen(path) - strlen(key); (slash = strchr(slash, '/')); slash++)
        sftp_ask(call, SFTP_LSTAT, "b", &(struct sftp_bytes){path, slash - path});
    /* The root is the user's choice, and may be a link. */
    sftp_ask(call, *key ? SFTP_LSTAT : SFTP_STAT, "s", path);
    while (call->requests.length > 1) {
        TRY(await_finding(call, found));
        TRY(require(found, SFTP_DIRECTORY, "a parent"));
    }
    return await_finding(call, found);
}

/* A connection may have died unnoticed, and looking changes nothing. */
static struct error *take_connection(struct sftp_call *call)
{
    for (bool again = false;; again = true) {
        TRY(sftp_pool_take(call->sftp->pool, &call->connection));
        call->features = sftp_connection_features(call->connection);
        struct error *error = sftp_look(call, call->key, &call->found);
        if (!error_is(error, ERROR_CONNECTION_LOST) || again)
            return error;
        error_free(error);
        leave_connection(call);
    }
}

struct error *sftp_call_begin(struct sftp_call *call, struct store *store, enum store_request kind,
                              const char *action, const char *key, enum sftp_wanted wanted)
{
    *call = (struct sftp_call){.sftp = sftp_of(store),
                               .action = action,
                               .key = key,
                               .path = sftp_path(&sftp_of(store)->address, key),
                               .wake = PTHREAD_COND_INITIALIZER,
                               .unsent = g_byte_array_new()};
    store->requests[kind]++;
    TRY(sftp_about(call, store->cancelled ? store_cancellation() : lease_begin_call()));
    return sftp_about(call, take_connection(call) ?: sftp_require(call, wanted));
}

struct error *sftp_about(const struct sftp_call *call, struct error *error)
{
    if (error_is(error, ERROR_UNEXPLAINED) || error_is(error, ERROR_END_OF_DATA))
        error_recode(error, error_class(error));
    return call->action ? store_about(error, call->action, call->key) : error;
}
