/* TLS on the control connection and on every data connection. */
#include <openssl/ssl.h>
#include <string.h>

#include "base/clock.h"
#include "store/ftp/session.h"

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

void ftp_require_tls(struct link *link)
{
    curl_easy_setopt(link->easy, CURLOPT_USE_SSL, (long)CURLUSESSL_ALL);
    curl_easy_setopt(link->easy, CURLOPT_FTPSSLAUTH, (long)CURLFTPAUTH_TLS);
    /* libcurl blocks in these handshakes without any callback, and only this ends them. */
    curl_easy_setopt(link->easy, CURLOPT_CONNECTTIMEOUT_MS,
                     (long)(link->stall_timeout / MILLISECOND));
    const char *library = curl_version_info(CURLVERSION_NOW)->ssl_version;
    if (library && g_str_has_prefix(library, "OpenSSL/")) {
        curl_easy_setopt(link->easy, CURLOPT_SSL_CTX_FUNCTION, on_tls_context);
        curl_easy_setopt(link->easy, CURLOPT_SSL_CTX_DATA, link);
    }
}

/* On its port for implicit TLS, a crowded vsftpd says so in clear text. All that we get to see of
 * it is what should have been the head of a TLS record. */
void ftp_note_tls_input(struct ftp_session *session, const char *data, size_t size)
{
    static const char crowded[] = "421 Too many connections";
    if (session->last.logging_in && !session->last.reply_bytes && size == SSL3_RT_HEADER_LENGTH &&
        memcmp(data, crowded, strlen("421 ")) == 0)
        ftp_reply_add_line(&session->reply, crowded, strlen(crowded));
}

/* A full server cuts an upload off, and under TLS its reason is lost with the connection. An upload
 * of one TLS record is out before it can be cut, and so gets to hear the reason. */
struct error *ftp_explain_cut(struct ftp_session *session, struct error *outcome)
{
    static const char record[SSL3_RT_MAX_PLAIN_LENGTH];
    if (session->ftp->tls != FTP_TLS_REQUIRED || !session->last.was_cut)
        return outcome;
    g_autofree char *name = random_name();
    g_autofree char *path = g_build_path("/", session->server->root, STORE_STAGE, name, NULL);
    struct store_source source = store_source_from_memory(record, sizeof record);
    struct error *reason =
        ftp_perform(session, &(struct ftp_request){.path = path, .source = &source});
    if (session->reply.code)
        error_free(ftp_command(session, "DELE", path));
    return error_is(reason, ERROR_STORE_FULL) ? error_first(reason, outcome)
                                              : error_first(outcome, reason);
}
