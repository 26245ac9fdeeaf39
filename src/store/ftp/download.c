/* Downloads a range. FTP has only a start, so ending before the file does costs the connection. */
#include <inttypes.h>
#include <string.h>

#include "store/ftp/operations.h"

/* A rest of up to this size is read and dropped, which is cheaper than a new login. */
#define MAX_DRAIN MIB

struct download {
    struct ftp_session *session;
    const struct store_sink *sink;
    struct store_item *seen;
    int64_t position, end; /* in the file */
    int64_t file_size;     /* -1 until it is known */
    bool cut_short;        /* by us, with all that was wanted delivered */
};

static struct error *settle_size(struct download *download)
{
    int64_t told = download->session->last.file_size;
    if (download->file_size < 0)
        download->file_size = told;
    if (download->file_size < 0)
        return error_new(ERROR_PROTOCOL, "the server does not tell the file's size");
    if (download->seen)
        download->seen->size = download->file_size;
    return told < 0 || told == download->file_size ? NULL : store_changed_while_read();
}

static struct error *deliver(void *context, const void *data, size_t size)
{
    struct download *download = context;
    TRY(settle_size(download));
    if ((int64_t)size > download->file_size - download->position)
        return store_changed_while_read();
    int64_t wanted = MIN((int64_t)size, download->end - download->position);
    download->position += (int64_t)size;
    if (wanted > 0)
        TRY(download->sink->write(download->sink->context, data, wanted));
    download->cut_short =
        download->position >= download->end && download->file_size - download->position > MAX_DRAIN;
    return download->cut_short ? error_plain(ERROR_CANCELLED) : NULL;
}

/* Without MLST the size comes with the download, so only the time is asked for. */
static struct error *describe_first(struct download *download)
{
    struct ftp_session *session = download->session;
    *download->seen = (struct store_item){.type = STORE_FILE};
    if (!session->server->has_mlst)
        return ftp_read_time(session, session->path, download->seen);
    TRY(ftp_describe(session, session->path, download->seen));
    if (download->seen->type != STORE_FILE)
        return error_new(ERROR_ABSENT, "%s is not a regular file", session->path);
    download->file_size = download->seen->size;
    return NULL;
}

static struct error *fetch(struct download *download)
{
    struct ftp_session *session = download->session;
    if (download->seen)
        TRY(describe_first(download));
    /* Without SIZE, libcurl ends the download after the first "(N bytes)" that the server says. */
    bool skip_size = download->position == 0 && !strstr(session->path, " bytes") &&
                     (session->server->is_vsftpd || download->file_size >= 0);
    struct ftp_request request = {.path = session->path,
                                  .sink = &(struct store_sink){deliver, download},
                                  .offset = download->position,
                                  .skip_size = skip_size};
    struct error *error = ftp_perform(session, &request);
    if (download->cut_short) {
        error_free(error);
        return NULL;
    }
    TRY(error ?: settle_size(download));
    if (download->position < download->file_size)
        return error_new(ERROR_RETRYABLE,
                         "the download ended after %" PRId64 " of %" PRId64 " bytes",
                         download->position, download->file_size);
    return NULL;
}

struct error *ftp_get(struct store *store, const char *key, int64_t offset, int64_t size,
                      const struct store_sink *sink, struct store_item *seen)
{
    AUTO_SESSION session;
    TRY(ftp_session_begin(&session, store, STORE_GET, "read", key));
    for (bool first = true;; first = false) {
        struct download download = {&session,
                                    sink,
                                    seen,
                                    .position = offset,
                                    .end = size < 0 ? INT64_MAX : offset + size,
                                    .file_size = -1};
        struct error *error = fetch(&download);
        if (!session.last.refused)
            return error;
        if (!ftp_may_have_appeared(&session, STORE_FILE, &error) || !first ||
            download.position > offset)
            return ftp_about(&session, error);
        error_free(error);
    }
}
