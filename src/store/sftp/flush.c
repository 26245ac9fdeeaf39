/* Makes changes of names durable. SFTP has no request for that, but OpenSSH opens a directory as it
 * opens a file, and then runs fsync on it. */
#include "store/sftp/operations.h"

/* A refusal means that the server cannot do this at all, unless it has done it before. */
static struct error *run_fsync(struct sftp_call *call, const char *key)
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
        return sftp_about(error_ignore(error, ERROR_PERMANENT), "flush", key);
    error = store_about(error_recode(error, ERROR_RETRYABLE), "flush", key);
    return opened ? unflushed_give_up(sftp->store.unflushed, error) : error;
}

static struct error *flush_key(struct store *store, const char *key)
{
    AUTO_SFTP_CALL call;
    struct error *error = sftp_call_begin(&call, store, key);
    if (!error && call.features->fsync &&
        (call.found.type == STORE_DIRECTORY || call.found.type == STORE_FILE)) {
        store->requests[STORE_OTHER_REQUEST]++;
        return error_ignore(run_fsync(&call, key), ERROR_ABSENT);
    }
    /* One directory that has been closed to us must not hold up all the others for ever. */
    if (call.connection)
        error = error_ignore(error, ERROR_PERMANENT);
    return sftp_about(error_ignore(error, ERROR_ABSENT), "flush", key);
}

struct error *sftp_flush(struct store *store)
{
    return unflushed_flush(store, sftp_of(store)->helpers, flush_key);
}
