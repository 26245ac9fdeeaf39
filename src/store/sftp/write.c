/* Uploads, with many writes under way. Each ends with fsync. */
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

/* A quota does not show in statvfs, and little else fails on a file that is open. */
static struct error *await_written(struct sftp_call *call)
{
    AUTO_ERROR *error = sftp_await(call, SFTP_STATUS);
    if (!error_is(error, ERROR_UNEXPLAINED))
        return g_steal_pointer(&error);
    return error_new(ERROR_STORE_FULL, "%s (the server's disk or quota is probably full)",
                     error->message);
}

static struct error *send_content(struct sftp_call *call, const char *key,
                                  const struct store_source *source)
{
    int64_t step = call->features->write_size;
    g_autofree char *buffer = g_malloc(MIN(step, source->size));
    for (int64_t offset = 0; offset < source->size; offset += step) {
        struct sftp_bytes chunk = {buffer, MIN(step, source->size - offset)};
        TRY(source->read(source->context, buffer, chunk.size, offset));
        sftp_ask(call, SFTP_WRITE, "b8b", &call->handle, call->found.size + offset, &chunk);
        if (call->requests.length * step > SFTP_WINDOW)
            TRY(sftp_about(await_written(call), "write", key));
    }
    /* Not every server keeps later requests from overtaking a write. */
    while (call->requests.length)
        TRY(sftp_about(await_written(call), "write", key));
    return NULL;
}

/* A server may offer fsync and still not have it for this user or this disk. */
static struct error *await_fsync(struct sftp_call *call)
{
    AUTO_ERROR *error = await_written(call);
    if (!error)
        call->sftp->flushes_files = true;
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
    store->requests[STORE_PUT]++;
    AUTO_SFTP_CALL call;
    TRY(sftp_about(sftp_call_begin(&call, store, key), "write", key));
    struct error *error = sftp_about(open_for_writing(&call, append), "write", key)
                              ?: send_content(&call, key, source)
                              ?: sftp_about(finish(&call, source, stored), "write", key);
    /* The caller's next request may take another connection, and must not overtake these. */
    sftp_ask_to_close(&call);
    sftp_await_rest(&call);
    unflushed_note_parent(call.sftp->store.unflushed, key);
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
