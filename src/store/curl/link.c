#include "store/curl/link.h"

#include <sys/socket.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/lease.h"

#define CONNECT_TIMEOUT (5 * SECOND)
#define MAX_IDLE_SECONDS 60L /* firewalls forget idle connections without a word */
#define SMALL_BUFFER (64 * KIB)
#define LARGE_BUFFER (512 * KIB)

static void start_libcurl(void)
{
    if (curl_global_init(CURL_GLOBAL_DEFAULT))
        g_error("libcurl failed to start");
}

struct link *link_new(size_t size, const struct store *store, const struct tls *tls,
                      struct lateness *lateness)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_libcurl);
    struct link *link = g_malloc0(size);
    link->store = store;
    link->tls = tls;
    link->lateness = lateness;
    link->sockets = g_array_new(FALSE, FALSE, sizeof(curl_socket_t));
    return link;
}

static void stop_listening(struct link *link)
{
    for (unsigned i = 0; i < link->sockets->len; i++)
        shutdown(g_array_index(link->sockets, curl_socket_t, i), SHUT_RD);
    link->is_warm = false;
}

void link_disconnect(struct link *link)
{
    stop_listening(link);
    g_clear_pointer(&link->easy, curl_easy_cleanup);
    g_clear_pointer(&link->multi, curl_multi_cleanup);
}

void link_free(struct link *link)
{
    link_disconnect(link);
    g_array_unref(link->sockets);
    error_free(link->request.failure);
    g_free(link);
}

bool link_proceed(struct link *link, struct error *error)
{
    link->request.last_progress = clock_steady();
    link->request.failure = error_first(link->request.failure, error);
    if (error)
        stop_listening(link);
    return !link->request.failure;
}

static bool is_connecting(struct link *link)
{
    curl_off_t connected_after = 0;
    curl_easy_getinfo(link->easy, CURLINFO_CONNECT_TIME_T, &connected_after);
    return !link->is_warm && !link->request.sends && !connected_after;
}

bool link_may_go_on(struct link *link)
{
    if (link->request.failure)
        return false;
    if (link->store->cancelled)
        return link_proceed(link, store_cancellation());
    /* FTP takes several round trips until it opens the file, which empties that. */
    struct error *expired =
        link->request.source && link->request.source->size ? lease_check() : NULL;
    if (expired)
        return link_proceed(link, expired);
    int64_t silence = clock_steady() - link->request.last_progress;
    int64_t grace = link->request.source_ended ? link->request.grace : 0;
    if (silence < link->request.patience + grace &&
        (silence < CONNECT_TIMEOUT || !is_connecting(link)))
        return true;
    return link_proceed(link, store_silence(silence));
}

/* libcurl also calls this while it blocks for the last reply of an FTP transfer. */
static int on_progress(void *context, G_GNUC_UNUSED curl_off_t download_size, curl_off_t received,
                       G_GNUC_UNUSED curl_off_t upload_size, curl_off_t sent)
{
    struct link *link = context;
    if (received + sent != link->request.bytes_moved)
        link_proceed(link, NULL);
    link->request.bytes_moved = received + sent;
    if (received + sent > 0)
        lease_spare_call();
    return !link_may_go_on(link);
}

/* libcurl sends a request again if its connection ends without a reply. After a pause, that is for
 * the caller to do, who can look first. */
static struct error *check_repetition(const struct link_request *request)
{
    return request->may_destroy && clock_steady() - request->first_sent > SECOND
               ? error_new(ERROR_CONNECTION_LOST, "the server has hung up without a reply")
               : NULL;
}

static int on_send(void *context, G_GNUC_UNUSED char *peer, G_GNUC_UNUSED char *local,
                   G_GNUC_UNUSED int peer_port, G_GNUC_UNUSED int local_port)
{
    struct link *link = context;
    if (link->request.sends++ == 0)
        link->request.first_sent = clock_steady();
    struct error *expired = lease_check() ?: check_repetition(&link->request);
    if (!expired && link->request.may_destroy) {
        store_changes_sent++;
        store_changes_resent += link->request.sends > 1;
    }
    return expired && !link_proceed(link, expired) ? CURL_PREREQFUNC_ABORT : CURL_PREREQFUNC_OK;
}

/* While a server may stay silent for long, only the kernel notices that its machine is gone. */
static void keep_alive(CURL *easy, int64_t stall_timeout)
{
    long seconds = CLAMP(stall_timeout / SECOND, 1, 60);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPIDLE, seconds);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPINTVL, (long)CLAMP(stall_timeout / SECOND / 8, 1, 3600));
}

void link_begin(struct link *link, const char *url)
{
    if (!link->easy && (!(link->easy = curl_easy_init()) || !(link->multi = curl_multi_init())))
        g_error("libcurl is out of memory");
    error_free(link->request.failure);
    link->request = (struct link_request){.patience = link->store->stall_timeout};
    CURL *easy = link->easy;
    curl_easy_reset(easy);
    tls_apply(link->tls, easy);
    curl_easy_setopt(easy, CURLOPT_URL, url);
    curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    keep_alive(easy, link->store->stall_timeout);
    curl_easy_setopt(easy, CURLOPT_MAXAGE_CONN, MAX_IDLE_SECONDS);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, link->request.detail);
    curl_easy_setopt(easy, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(easy, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(easy, CURLOPT_XFERINFODATA, link);
    curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, on_send);
    curl_easy_setopt(easy, CURLOPT_PREREQDATA, link);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    /* Without it, a cancelled request waits for its name lookup. */
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
#endif
}

static size_t on_read(char *buffer, size_t size, size_t count, void *context)
{
    struct link *link = context;
    const struct store_source *source = link->request.source;
    int64_t offset = link->request.source_offset;
    size_t length = MIN((int64_t)(size * count), source->size - offset);
    if (length && !link_proceed(link, source->read(source->context, buffer, length, offset)))
        return CURL_READFUNC_ABORT;
    link->request.source_offset += (int64_t)length;
    if (length && link->request.source_offset == source->size)
        link->request.source_ended = clock_steady();
    return length;
}

static int on_seek(void *context, curl_off_t offset, int origin)
{
    struct link *link = context;
    link->request.source_offset = offset;
    link->request.source_ended = 0;
    return origin == SEEK_SET ? CURL_SEEKFUNC_OK : CURL_SEEKFUNC_FAIL;
}

static long buffer_for(int64_t size)
{
    return size < 0 || size > LARGE_BUFFER ? LARGE_BUFFER : SMALL_BUFFER;
}

void link_upload(struct link *link, const struct store_source *source)
{
    link->request.source = source;
    link->request.grace = lateness_grace(link->lateness, source->size);
    /* By itself, libcurl waits a minute for the last reply of an FTP transfer. */
    int64_t longest = (link->store->stall_timeout + link->request.grace) / SECOND + 60;
    curl_easy_setopt(link->easy, CURLOPT_SERVER_RESPONSE_TIMEOUT,
                     (long)MIN(longest, INT_MAX / 1000));
    curl_easy_setopt(link->easy, CURLOPT_UPLOAD, 1L);
    curl_easy_setopt(link->easy, CURLOPT_INFILESIZE_LARGE, (curl_off_t)source->size);
    curl_easy_setopt(link->easy, CURLOPT_UPLOAD_BUFFERSIZE, buffer_for(source->size));
    curl_easy_setopt(link->easy, CURLOPT_READFUNCTION, on_read);
    curl_easy_setopt(link->easy, CURLOPT_READDATA, link);
    curl_easy_setopt(link->easy, CURLOPT_SEEKFUNCTION, on_seek);
    curl_easy_setopt(link->easy, CURLOPT_SEEKDATA, link);
}

void link_expect(struct link *link, int64_t size)
{
    curl_easy_setopt(link->easy, CURLOPT_BUFFERSIZE, buffer_for(size));
}

/* When the reply to EPSV comes at once, libcurl waits on no socket and asks for a pause of up to a
 * second. curl_multi_wait then returns at once, and the pause is cut to a millisecond. */
static void await_activity(CURLM *multi)
{
    int ready = 0;
    long due = 0;
    curl_multi_wait(multi, NULL, 0, LINK_WATCH_MILLISECONDS, &ready);
    if (!ready && curl_multi_timeout(multi, &due) == CURLM_OK && due != 0)
        clock_sleep(MILLISECOND);
}

static CURLcode drive(struct link *link)
{
    while (link_may_go_on(link)) {
        int count;
        int64_t last_progress = link->request.last_progress;
        if (curl_multi_perform(link->multi, &count))
            return CURLE_OUT_OF_MEMORY;
        const CURLMsg *message = curl_multi_info_read(link->multi, &count);
        if (message)
            return message->data.result;
        /* libcurl takes one FTP reply at a time, and the next may be in its buffer already. */
        if (link->request.last_progress == last_progress)
            await_activity(link->multi);
    }
    return CURLE_ABORTED_BY_CALLBACK;
}

static void note_lateness(struct link *link, CURLcode result)
{
    const struct link_request *request = &link->request;
    if (!request->source_ended)
        return;
    if (error_is(request->failure, ERROR_TIMED_OUT))
        lateness_note_timeout(link->lateness, request->source->size, request->grace);
    else if (result == CURLE_OK)
        lateness_note_reply(link->lateness, request->source->size,
                            clock_steady() - request->source_ended);
}

CURLcode link_run(struct link *link)
{
    if (!link_proceed(link, link->store->cancelled ? store_cancellation() : NULL))
        return CURLE_ABORTED_BY_CALLBACK;
    if (curl_multi_add_handle(link->multi, link->easy))
        return CURLE_OUT_OF_MEMORY;
    CURLcode result = drive(link);
    note_lateness(link, result);
    curl_socket_t kept = CURL_SOCKET_BAD;
    curl_easy_getinfo(link->easy, CURLINFO_ACTIVESOCKET, &kept);
    link->is_warm = kept != CURL_SOCKET_BAD && !link->request.failure;
    curl_multi_remove_handle(link->multi, link->easy);
    return result;
}

bool link_was_cut(CURLcode result)
{
    return result == CURLE_SEND_ERROR || result == CURLE_RECV_ERROR || result == CURLE_GOT_NOTHING;
}

struct error *link_error(struct link *link, CURLcode result)
{
    if (link->request.failure || result == CURLE_OK)
        return g_steal_pointer(&link->request.failure);
    const char *detail = link->request.detail;
    g_autofree char *words = store_quote(*detail ? detail : curl_easy_strerror(result));
    const char *remedy = tls_remedy(result, detail);
    if (remedy)
        return error_new(ERROR_PERMANENT, "%s: %s", words, remedy);
    bool is_permanent = result == CURLE_UNSUPPORTED_PROTOCOL || result == CURLE_URL_MALFORMAT ||
                        result == CURLE_NOT_BUILT_IN || result == CURLE_USE_SSL_FAILED;
    return error_new(is_permanent ? ERROR_PERMANENT : ERROR_RETRYABLE, "%s", words);
}
