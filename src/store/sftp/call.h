/* The requests of one call to the store. Many may be under way; replies are taken in order. A call
 * belongs to one thread, and shares its connection with others. */
#pragma once

#include "store/address.h"
#include "store/sftp/pool.h"

/* Fixed at the opening, but for what the pool and space.c keep under their own locks, and the two
 * flags, which are write.c's alone. */
struct sftp_store {
    struct store store;
    struct address address;
    struct sftp_pool *pool;
    struct sftp_space_cache *space_cache;
    atomic_bool flushes_files, flushes_directories; /* an fsync of one has succeeded */
};

static inline struct sftp_store *sftp_of(struct store *store)
{
    return (struct sftp_store *)store;
}

struct sftp_call {
    struct sftp_store *sftp;
    struct sftp_connection *connection;
    const struct sftp_features *features;
    const char *action, *key; /* for its errors */
    char *path;               /* of the key, on the server */
    struct store_item found;  /* what was there when the call began, if anything */

    pthread_cond_t wake;
    GByteArray *unsent;
    GQueue requests;
    int64_t extra_patience; /* for the next request */
    GBytes *packet;
    struct sftp_reader reply; /* the rest of the last packet */
    struct sftp_bytes handle; /* its data is NULL unless something is open */
    uint8_t handle_data[SFTP_MAX_HANDLE];
};

/* Closes what is open, and does not wait for that or for any other reply. */
void sftp_call_end(struct sftp_call *call);
#define AUTO_SFTP_CALL __attribute__((cleanup(sftp_call_end))) struct sftp_call

/* What a call may find under its key. */
enum sftp_wanted {
    SFTP_FILE = 1 << STORE_FILE,
    SFTP_DIRECTORY = 1 << STORE_DIRECTORY,
    SFTP_SOMETHING = SFTP_FILE | SFTP_DIRECTORY | 1 << STORE_OTHER,
    SFTP_ANYTHING = SFTP_SOMETHING | 1 << STORE_NOTHING,
};

/* Counts the call and looks at the key. What is not wanted there is ERROR_ABSENT. The server
 * follows symbolic links, so each directory on the way is looked at too, in the same round trip:
 * where one is missing or is anything else, this is ERROR_ABSENT as well. */
struct error *sftp_call_begin(struct sftp_call *call, struct store *store, enum store_request kind,
                              const char *action, const char *key, enum sftp_wanted wanted);
/* The same look at a further key. */
struct error *sftp_look(struct sftp_call *call, const char *key, struct store_item *found);
/* ERROR_ABSENT unless that is what the call has found. */
struct error *sftp_require(const struct sftp_call *call, enum sftp_wanted wanted);

/* The server's path for a key. */
char *sftp_path(const struct address *address, const char *key);

/* Queues a request, as sftp_encode describes it. sftp_await sends it. */
void sftp_ask(struct sftp_call *call, enum sftp_type type, const char *fields, ...);
/* The reply to the oldest request. Its body is then in call->reply. */
struct error *sftp_await(struct sftp_call *call, enum sftp_type wanted);
struct error *sftp_await_item(struct sftp_call *call, struct store_item *item);
struct error *sftp_await_handle(struct sftp_call *call);
/* Waits for all replies and ignores them. */
void sftp_await_rest(struct sftp_call *call);

void sftp_ask_to_close(struct sftp_call *call);

/* Names the call's action and key in an error, unless the action is NULL. */
struct error *sftp_about(const struct sftp_call *call, struct error *error);
