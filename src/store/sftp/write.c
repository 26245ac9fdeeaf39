/* Gets bytes and names onto the server's disk. An upload has many writes under way, and ends with
 * fsync. */
#include <string.h>

#include "base/clock.h"
#include "store/sftp/operations.h"

#define SLOWEST_FSYNC_PER_SECOND (4 * MIB)
#define LARGEST_WRITE_CACHE (2 * GIB)

/* A replaced file gets a new inode, so that writes which a lost connection delivers late cannot
 * reach it, nor ours reach another name of the old one. */
static struct error *open_for_writing(struct sftp_call *call, bool append)
{
    if (call->found.type != STORE_NOTHING && call->found.type != STORE_FILE)
        return error_new(ERROR_IS_DIRECTORY, "it is not a regular file");
    if (call->found.type == STORE_FILE && !append) {
        sftp_ask(call, SFTP_REMOVE, "s", call->path);
        TRY(error_ignore(sftp_await(call, SFTP_STATUS), ERROR_ABSENT));
        call->found = (struct store_item){.type = STORE_NOTHING};
    }
    unsigned create = call->found.type == STORE_FILE ? 0 : SFTP_CREATE | SFTP_EXCLUSIVE;
    sftp_ask(call, SFTP_OPEN, "s44", call->path, SFTP_FOR_WRITING | create, 0);
    return sftp_explain_by_disk(call, sftp_await_handle(call));
}

/* A quota does not show in statvfs, and little else fails on a file that is open. But rclone
 * writes only from the start, and calls anything else an illegal seek. */
static struct error *await_written(struct sftp_call *call)
{
    AUTO_ERROR *error = sftp_await(call, SFTP_STATUS);
    if (!error_is(error, ERROR_UNEXPLAINED) || strstr(error->message, "seek"))
        return g_steal_pointer(&error);
    return error_new(ERROR_STORE_FULL, "%s (the server's disk or quota is probably full)",
                     error->message);
}

static struct error *send_content(struct sftp_call *call, const struct store_source *source)
{
    int64_t step = call->features->write_size;
    g_autofree char *buffer = g_malloc(MIN(step, source->size));
    for (int64_t offset = 0; offset < source->size; offset += step) {
        struct sftp_bytes chunk = {buffer, MIN(step, source->size - offset)};
        TRY(source->read(source->context, buffer, chunk.size, offset));
        sftp_ask(call, SFTP_WRITE, "b8b", &call->handle, call->found.size + offset, &chunk);
        if (call->requests.length * step > SFTP_WINDOW)
            TRY(sftp_about(call, await_written(call)));
    }
    /* Not every server keeps later requests from overtaking a write. */
    while (call->requests.length)
        TRY(sftp_about(call, await_written(call)));
    return NULL;
}

/* A server may offer fsync and still not have it for this user or this disk. */
static struct error *await_fsync(struct sftp_call *call)
{
    AUTO_ERROR *error = await_written(call);
    if (!error) {
        call->sftp->flushes_files = true;
        call->sftp->store.capabilities |= STORE_FLUSHES;
    }
    bool lacking = error_is(error, ERROR_UNSUPPORTED) || error_is(error, ERROR_INVALID) ||
                   error_is(error, ERROR_DENIED);
    return lacking ? NULL : g_steal_pointer(&error);
}

static struct error *finish(struct sftp_call *call, const struct store_source *source,
                            struct store_item *stored)
{
    if (source->mtime)
        sftp_ask(call, SFTP_FSETSTAT, "b444", &call->handle, SFTP_HAS_TIMES,
                 sftp_seconds(clock_wall()), sftp_seconds(source->mtime));
    if (call->features->fsync) {
        call->extra_patience =
            MIN(source->size, LARGEST_WRITE_CACHE) / SLOWEST_FSYNC_PER_SECOND * SECOND;
        sftp_ask(call, SFTP_EXTENDED, "sb", SFTP_FSYNC, &call->handle);
    }
    sftp_ask_to_close(call);
    if (stored)
        sftp_ask(call, SFTP_LSTAT, "s", call->path);

    if (source->mtime)
        TRY(error_ignore(sftp_await(call, SFTP_STATUS), ERROR_PERMANENT));
    if (call->features->fsync)
        TRY(await_fsync(call));
    TRY(await_written(call));
    return stored ? sftp_await_item(call, stored) : NULL;
}

static struct error *upload(struct store *store, const char *key, const struct store_source *source,
                            bool append, struct store_item *stored)
{
    AUTO_SFTP_CALL call;
    TRY(sftp_call_begin(&call, store, STORE_PUT, "write", key, SFTP_ANYTHING));
    struct error *error = sftp_about(&call, open_for_writing(&call, append))
                              ?: send_content(&call, source)
                              ?: sftp_about(&call, finish(&call, source, stored));
    /* The caller's next request may take another connection, and must not overtake these. */
    sftp_ask_to_close(&call);
    sftp_await_rest(&call);
    unflushed_note_parent(store->unflushed, key);
    return error;
}

struct error *sftp_put(struct store *store, const char *key, const struct store_source *source,
                       G_GNUC_UNUSED const struct store_item *expect, struct store_item *stored)
{
    return upload(store, key, source, false, stored);
}

struct error *sftp_append(struct store *store, const char *key, const struct store_source *source,
                          struct store_item *stored)
{
    return upload(store, key, source, true, stored);
}

/* A refusal means that the server cannot do this at all, unless it has done it before. */
static struct error *run_fsync(struct sftp_call *call)
{
    struct sftp_store *sftp = call->sftp;
    atomic_bool *has_worked =
        call->found.type == STORE_DIRECTORY ? &sftp->flushes_directories : &sftp->flushes_files;
    sftp_ask(call, SFTP_OPEN, "s44", call->path, SFTP_FOR_READING, 0);
    struct error *error = sftp_await_handle(call);
    bool opened = !error;
    if (opened) {
        sftp_ask(call, SFTP_EXTENDED, "sb", SFTP_FSYNC, &call->handle);
        error = sftp_await(call, SFTP_STATUS);
    }
    if (!error)
        *has_worked = true;
    if (!error_is(error, ERROR_UNEXPLAINED) || !*has_worked)
        return sftp_about(call, error_ignore(error, ERROR_PERMANENT));
    error = sftp_about(call, error_recode(error, ERROR_RETRYABLE));
    return opened ? unflushed_give_up(sftp->store.unflushed, error) : error;
}

/* SFTP has no request to make changes of names durable, but OpenSSH opens a directory as it opens a
 * file, and then runs fsync on it. */
static struct error *flush_key(struct store *store, const char *key)
{
    AUTO_SFTP_CALL call;
    struct error *error = sftp_call_begin(&call, store, STORE_OTHER_REQUEST, "flush", key,
                                          SFTP_FILE | SFTP_DIRECTORY);
    if (!error && call.features->fsync)
        error = run_fsync(&call);
    else if (call.connection) /* a directory that is closed to us must not hold up all others */
        error = error_ignore(error, ERROR_PERMANENT);
    return error_ignore(error, ERROR_ABSENT);
}

struct error *sftp_flush(struct store *store)
{
    return unflushed_flush(store, flush_key);
}
