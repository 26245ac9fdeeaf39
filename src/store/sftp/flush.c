/* Makes changes of names durable. SFTP has no request for that, but OpenSSH opens a directory as it
 * opens a file, and then runs fsync on it. */
#include <errno.h>
#include <string.h>

#include "base/path.h"
#include "base/pool.h"
#include "base/scope.h"
#include "store/sftp/operations.h"

struct sftp_unflushed {
    /* A flush excludes another, which must not return before it, and the renames of directories,
     * which would take its keys away. */
    pthread_rwlock_t flushing;
    atomic_bool has_worked;
    pthread_mutex_t lock;
    GHashTable *keys;
};

struct sftp_unflushed *sftp_unflushed_new(void)
{
    struct sftp_unflushed *unflushed = g_new(struct sftp_unflushed, 1);
    *unflushed = (struct sftp_unflushed){
        .flushing = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .keys = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    return unflushed;
}

void sftp_unflushed_free(struct sftp_unflushed *unflushed)
{
    g_hash_table_unref(unflushed->keys);
    g_free(unflushed);
}

void sftp_note_change(struct sftp_store *sftp, const char *key)
{
    LOCKED(&sftp->unflushed->lock);
    g_hash_table_add(sftp->unflushed->keys, g_strdup(key));
}

void sftp_note_change_of_parent(struct sftp_store *sftp, const char *key)
{
    g_autofree char *parent = path_parent(key);
    sftp_note_change(sftp, parent);
}

/* The old keys stay, because a rename without a reply may not have happened. */
static void follow_rename(struct sftp_unflushed *unflushed, enum store_type type, const char *from,
                          const char *to)
{
    LOCKED(&unflushed->lock);
    if (type != STORE_DIRECTORY) {
        if (g_hash_table_contains(unflushed->keys, from))
            g_hash_table_add(unflushed->keys, g_strdup(to));
        return;
    }
    g_autoptr(GPtrArray) moved = g_ptr_array_new();
    GHashTableIter keys;
    g_hash_table_iter_init(&keys, unflushed->keys);
    for (char *key; g_hash_table_iter_next(&keys, (void **)&key, NULL);)
        if (path_within(key, from))
            g_ptr_array_add(moved, g_strconcat(to, key + strlen(from), NULL));
    FOR_EACH(char, key, moved)
        g_hash_table_add(unflushed->keys, key);
}

void sftp_begin_rename(struct sftp_store *sftp, enum store_type type)
{
    if (type == STORE_DIRECTORY)
        pthread_rwlock_rdlock(&sftp->unflushed->flushing);
}

void sftp_end_rename(struct sftp_store *sftp, enum store_type type, const char *from,
                     const char *to)
{
    follow_rename(sftp->unflushed, type, from, to);
    sftp_note_change_of_parent(sftp, from);
    sftp_note_change_of_parent(sftp, to);
    if (type == STORE_DIRECTORY)
        pthread_rwlock_unlock(&sftp->unflushed->flushing);
}

struct flush {
    struct sftp_store *sftp;
    char **keys;
};

/* A refusal means that the server cannot do this at all, unless it has done it before. */
static struct error *run_fsync(struct sftp_call *call)
{
    atomic_bool *has_worked = &call->sftp->unflushed->has_worked;
    sftp_ask(call, SFTP_OPEN, "s44", call->path, SFTP_FOR_READING, 0);
    struct error *error = sftp_await_handle(call);
    if (!error) {
        sftp_ask(call, SFTP_EXTENDED, "sb", SFTP_FSYNC, &call->handle);
        error = sftp_await(call, SFTP_STATUS);
    }
    if (!error && call->found.type == STORE_DIRECTORY)
        *has_worked = true;
    if (error && error->errnum == SFTP_UNEXPLAINED && *has_worked)
        error->kind = ERROR_RETRYABLE;
    return error_ignore(error, ERROR_PERMANENT);
}

static struct error *flush_key(void *context, size_t index)
{
    const struct flush *flush = context;
    const char *key = flush->keys[index];
    AUTO_SFTP_CALL call;
    struct error *error = sftp_call_begin(&call, &flush->sftp->store, key);
    if (!error && call.features->fsync &&
        (call.found.type == STORE_DIRECTORY || call.found.type == STORE_FILE)) {
        flush->sftp->store.requests[STORE_OTHER_REQUEST]++;
        error = run_fsync(&call);
    }
    /* One directory that has been closed to us must not hold up all the others for ever. */
    if (call.connection)
        error = error_ignore(error, ERROR_PERMANENT);
    return sftp_about(error_ignore(error, ERROR_ABSENT), "flush", key);
}

static char **take_keys(struct sftp_unflushed *unflushed, unsigned *count)
{
    LOCKED(&unflushed->lock);
    char **keys = (char **)g_hash_table_get_keys_as_array(unflushed->keys, count);
    g_hash_table_steal_all(unflushed->keys);
    return keys;
}

struct error *sftp_flush(struct store *store)
{
    struct sftp_store *sftp = sftp_of(store);
    unsigned count;
    pthread_rwlock_wrlock(&sftp->unflushed->flushing);
    g_auto(GStrv) keys = take_keys(sftp->unflushed, &count);
    struct error *error = pool_for(sftp->helpers, count, flush_key, &(struct flush){sftp, keys});
    for (unsigned i = 0; error && i < count; i++)
        sftp_note_change(sftp, keys[i]);
    pthread_rwlock_unlock(&sftp->unflushed->flushing);
    return error;
}
