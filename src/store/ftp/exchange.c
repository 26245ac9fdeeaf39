/* Turns one request into libcurl's options, and follows the conversation that libcurl then has. */
#include <openssl/ssl.h>
#include <string.h>

#include "base/clock.h"
#include "store/ftp/login_turn.h"

static void note_command(struct ftp_link *link, const char *line, size_t size)
{
    if (size >= 4)
        memcpy(link->session->last.verb, line, 4);
    if (size >= 6 && memcmp(line, "TYPE ", 5) == 0)
        link->is_binary = line[5] == 'I';
}

/* On its port for implicit TLS, a crowded vsftpd says so in clear text. All that we get to see of
 * it is what should have been the head of a TLS record. */
static void note_tls_input(struct ftp_session *session, const char *data, size_t size)
{
    static const char crowded[] = "421 Too many connections";
    if (session->last.logging_in && !session->last.reply_bytes && size == SSL3_RT_HEADER_LENGTH &&
        memcmp(data, crowded, strlen("421 ")) == 0)
        ftp_reply_add_line(&session->reply, crowded, strlen(crowded));
}

static int on_trace(G_GNUC_UNUSED CURL *easy, curl_infotype type, char *data, size_t size,
                    void *context)
{
    struct ftp_link *link = context;
    if (!link->session)
        return 0;
    if (type == CURLINFO_HEADER_OUT)
        note_command(link, data, size);
    else if (type == CURLINFO_SSL_DATA_IN)
        note_tls_input(link->session, data, size);
    return 0;
}

static void note_reply(struct ftp_session *session)
{
    struct ftp_progress *last = &session->last;
    int code = session->reply.code;
    if (g_str_equal(last->verb, "PWD\r"))
        last->logging_in = false;
    else if (!last->logging_in && code != 421)
        last->answered = true;
    if (last->answered && code != 421)
        ftp_note_answer(session);
    if (g_str_equal(last->verb, "SIZE") ||
        (code == 150 && session->request->skip_size && session->server->is_vsftpd))
        last->file_size = ftp_reply_size(&session->reply);
}

static int64_t patience_for(const struct link *link, const struct ftp_request *request)
{
    return MIN(link->store->stall_timeout, request->patience ?: INT64_MAX);
}

static size_t on_reply_line(char *line, G_GNUC_UNUSED size_t one, size_t size, void *context)
{
    struct ftp_link *link = context;
    struct ftp_session *session = link->session;
    if (!session)
        return size;
    if ((session->last.reply_bytes += size) > FTP_MAX_REPLY)
        return link_proceed(&link->link,
                            error_new(ERROR_OVERFLOW,
                                      "the server's reply is longer than the limit of %d KiB",
                                      (int)(FTP_MAX_REPLY / KIB)));
    link->link.request.patience = patience_for(&link->link, session->request);
    ftp_reply_add_line(&session->reply, line, size);
    struct error *mismatch = ftp_follow_encoding(session);
    if (mismatch)
        return link_proceed(&link->link, mismatch);
    if (session->reply.code)
        note_reply(session);
    bool answers_auth = session->reply.code && g_str_equal(session->last.verb, "AUTH");
    struct error *error = answers_auth ? ftp_note_tls_reply(session) : ftp_follow_login(session);
    link_proceed(&link->link, error);
    return error ? 0 : size;
}

static size_t on_data(char *data, G_GNUC_UNUSED size_t one, size_t size, void *context)
{
    struct ftp_link *link = context;
    const struct store_sink *sink = link->session->request->sink;
    if (!sink || !size)
        return size;
    return link_proceed(&link->link, sink->write(sink->context, data, size)) ? size : 0;
}

/* Servers want a data connection to resume the session of the control connection. Under TLS 1.3,
 * OpenSSL spends a ticket on that and expects a new one, which an upload never reads. A connection
 * that keeps out of the cache leaves the ticket good for the next. */
static CURLcode on_tls_context(G_GNUC_UNUSED CURL *easy, void *tls_context, void *context)
{
    const struct link *link = context;
    if (link->request.sends)
        SSL_CTX_set_session_cache_mode(tls_context, SSL_SESS_CACHE_OFF);
    return CURLE_OK;
}

static void require_tls(struct link *link)
{
    curl_easy_setopt(link->easy, CURLOPT_USE_SSL, (long)CURLUSESSL_ALL);
    /* libcurl blocks in these handshakes without any callback, and only this ends them. */
    curl_easy_setopt(link->easy, CURLOPT_CONNECTTIMEOUT_MS,
                     (long)(link->store->stall_timeout / MILLISECOND));
    const char *library = curl_version_info(CURLVERSION_NOW)->ssl_version;
    if (library && g_str_has_prefix(library, "OpenSSL/")) {
        curl_easy_setopt(link->easy, CURLOPT_SSL_CTX_FUNCTION, on_tls_context);
        curl_easy_setopt(link->easy, CURLOPT_SSL_CTX_DATA, link);
    }
}

static void set_common_options(struct ftp_link *link, const struct ftp_store *ftp)
{
    const struct address *address = &ftp->address;
    CURL *easy = link->link.easy;
    curl_easy_setopt(easy, CURLOPT_USERNAME, address->user);
    /* Through a proxy from the environment, libcurl would speak HTTP and drop the commands. */
    curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_FTP_FILEMETHOD, (long)CURLFTPMETHOD_NOCWD);
    curl_easy_setopt(easy, CURLOPT_DEBUGFUNCTION, on_trace);
    curl_easy_setopt(easy, CURLOPT_DEBUGDATA, link);
    curl_easy_setopt(easy, CURLOPT_VERBOSE, 1L);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_reply_line);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, link);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, link);
    ftp_watch_sockets(link);
    curl_easy_setopt(easy, CURLOPT_FTPSSLAUTH, (long)CURLFTPAUTH_TLS);
    if (link->is_encrypted)
        require_tls(&link->link);
    else if (ftp->tls != FTP_TLS_OFF)
        curl_easy_setopt(easy, CURLOPT_USE_SSL, (long)CURLUSESSL_TRY);
}

/* "*" makes libcurl keep the connection after a refusal. */
static struct curl_slist *prepare_command(struct ftp_link *link, const struct ftp_request *request)
{
    g_autofree char *tolerant = g_strconcat("*", request->command, NULL);
    curl_easy_setopt(link->link.easy, CURLOPT_NOBODY, 1L);
    bool switch_type = request->needs_binary && !link->is_binary;
    struct curl_slist *pieces =
        curl_slist_append(switch_type ? curl_slist_append(NULL, "TYPE I") : NULL, tolerant);
    for (size_t i = 1; request->pipeline && request->pipeline[i]; i++) /* see pipeline.c */
        pieces = curl_slist_append(pieces, "*");
    return pieces;
}

/* libcurl leaves out the CWD if its last one went there, unaware of our own CWDs and of renames
 * since. */
static struct curl_slist *prepare_listing(struct ftp_link *link, const struct ftp_request *request)
{
    curl_easy_setopt(link->link.easy, CURLOPT_CUSTOMREQUEST, request->listing);
    if (!request->inside)
        return NULL;
    curl_easy_setopt(link->link.easy, CURLOPT_FTP_FILEMETHOD, (long)CURLFTPMETHOD_SINGLECWD);
    unsigned previous = link->listed;
    link->listed = g_str_hash(request->path);
    g_autofree char *enter = g_strconcat("CWD ", request->path, NULL);
    return previous == link->listed ? curl_slist_append(NULL, enter) : NULL;
}

/* Returns the commands to send first. */
static struct curl_slist *prepare(struct ftp_link *link, const struct ftp_request *request)
{
    CURL *easy = link->link.easy;
    if (request->command)
        return prepare_command(link, request);
    if (request->listing)
        return prepare_listing(link, request);
    if (request->source) {
        link_upload(&link->link, request->source);
        curl_easy_setopt(easy, CURLOPT_APPEND, (long)request->append);
    } else {
        link_expect(&link->link, -1);
        curl_easy_setopt(easy, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)request->offset);
        curl_easy_setopt(easy, CURLOPT_IGNORE_CONTENT_LENGTH, (long)request->skip_size);
    }
    return NULL;
}

/* All is escaped, so that libcurl sees neither ";type=" nor a relative path. */
static char *url_for(const struct address *address, const struct ftp_request *request)
{
    const char *path = request->command ? "/" : request->path;
    g_autofree char *escaped = g_uri_escape_string(path, NULL, FALSE);
    bool add_slash = request->listing && !g_str_equal(path, "/");
    return g_strconcat(address->origin, "/", escaped, add_slash ? "/" : "", NULL);
}

CURLcode ftp_exchange(struct ftp_session *session, const struct ftp_request *request)
{
    struct ftp_link *link = session->link;
    session->request = request;
    session->last = (struct ftp_progress){.file_size = -1};
    ftp_forget_answers(session);
    session->reply.code = 0;
    g_string_truncate(session->reply.text, 0);

    if (!link->is_encrypted && session->ftp->tls == FTP_TLS_REQUIRED) {
        link_disconnect(&link->link);
        link->is_encrypted = true;
    }
    ftp_prepare_encoding(session);
    g_autofree char *url = url_for(&session->ftp->address, request);
    link_begin(&link->link, url);
    link->link.request.patience = patience_for(&link->link, request);
    set_common_options(link, session->ftp);
    ftp_prepare_login(session);
    curl_easy_setopt(link->link.easy, CURLOPT_PASSWORD, session->last.login.password);
    struct curl_slist *commands = prepare(link, request);
    commands = ftp_prepend_utf8(session, commands);
    curl_easy_setopt(link->link.easy, CURLOPT_QUOTE, commands);
    link->session = session;
    CURLcode result = link_run(&link->link);
    session->last.was_cut =
        !link->link.request.failure && link->link.request.source_offset && link_was_cut(result);
    ftp_end_login(session);
    link->session = NULL;
    curl_slist_free_all(commands);
    if (session->last.must_ask_for_utf8)
        link_disconnect(&link->link);
    return result;
}
