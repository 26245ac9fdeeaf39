#include "store/curl/http.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

#include "base/clock.h"
#include "base/lease.h"
#include "base/scope.h"

/* From here on, a round trip to learn of a refusal is cheaper than sending the body in vain. */
#define EXPECT_THRESHOLD (4 * MIB)

const struct store_source http_empty_body;

struct exchange {
    struct link *link;
    const struct http_request *request;
    struct http_reply *reply;
    struct login login;
    size_t header_bytes, header_lines;
    bool asks_first, streaming;
    int64_t length, received; /* of a download; -1 accepts any length */
};

void http_reply_clear(struct http_reply *reply)
{
    if (reply->headers)
        g_hash_table_unref(reply->headers);
    if (reply->body)
        g_string_free(reply->body, TRUE);
    *reply = (struct http_reply){0};
}

/* The head is copied, because its link goes back to the pool before the caller has read it. */
static void take_head(struct http_reply *reply, CURL *easy)
{
    long status = 0;
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
    if (reply->headers || !status)
        return;
    reply->status = (int)status;
    reply->headers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    for (struct curl_header *each = NULL;
         (each = curl_easy_nextheader(easy, CURLH_HEADER, -1, each));)
        g_hash_table_insert(reply->headers, g_ascii_strdown(each->name, -1), g_strdup(each->value));
}

static struct error *too_large(const char *part, int64_t limit)
{
    return error_new(ERROR_OVERFLOW,
                     "the %s of the server's reply is larger than the limit of %d KiB", part,
                     (int)(limit / KIB));
}

/* A redirection, 403, 429 or 5xx may come before anybody has looked at the password. */
static void note_acceptance(struct exchange *exchange)
{
    long status = 0;
    curl_easy_getinfo(exchange->link->easy, CURLINFO_RESPONSE_CODE, &status);
    if (status / 100 == 2 || status == 404 || status == 405 || status == 409 || status == 412 ||
        status == 423)
        login_accepted(&exchange->login);
}

static size_t on_header(G_GNUC_UNUSED char *data, G_GNUC_UNUSED size_t one, size_t size,
                        void *context)
{
    struct exchange *exchange = context;
    struct error *error = NULL;
    note_acceptance(exchange);
    if ((exchange->header_bytes += size) > HTTP_MAX_HEADERS)
        error = too_large("head", HTTP_MAX_HEADERS);
    else if (++exchange->header_lines > HTTP_MAX_HEADER_LINES)
        error = error_new(ERROR_OVERFLOW, "the head of the server's reply has more than %d lines",
                          HTTP_MAX_HEADER_LINES);
    return link_proceed(exchange->link, error) ? size : 0;
}

static struct error *begin_download(struct exchange *exchange)
{
    const struct http_download *download = exchange->request->download;
    if (exchange->streaming || !download || !http_succeeded(exchange->reply))
        return NULL;
    exchange->streaming = true;
    return download->begin(download, exchange->reply, &exchange->length);
}

static struct error *wrong_length(void)
{
    return error_new(ERROR_RETRYABLE, "the reply is not as long as it says");
}

static struct error *take_body(struct exchange *exchange, const char *data, size_t size)
{
    TRY(begin_download(exchange));
    if (exchange->streaming) {
        exchange->received += (int64_t)size;
        if (exchange->length >= 0 && exchange->received > exchange->length)
            return wrong_length();
        const struct store_sink *sink = exchange->request->download->sink;
        return size ? sink->write(sink->context, data, size) : NULL;
    }
    GString *body = exchange->reply->body;
    int64_t limit = exchange->request->body_limit ?: HTTP_MAX_BODY;
    if (!exchange->reply->status)
        return error_new(ERROR_PROTOCOL, "the server does not speak HTTP");
    if ((int64_t)(body->len + size) > limit)
        return too_large("body", limit);
    g_string_append_len(body, data, (gssize)size);
    return NULL;
}

static size_t on_body(char *data, G_GNUC_UNUSED size_t one, size_t size, void *context)
{
    struct exchange *exchange = context;
    take_head(exchange->reply, exchange->link->easy);
    return link_proceed(exchange->link, take_body(exchange, data, size)) ? size : 0;
}

/* The kernel sends no keep-alive while the end of an upload is unacknowledged. */
static int on_socket(void *context, curl_socket_t fd, G_GNUC_UNUSED curlsocktype purpose)
{
    const struct link *link = context;
    int milliseconds = (int)MIN(2 * link->store->stall_timeout / MILLISECOND + 10000, INT_MAX);
    setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &milliseconds, sizeof milliseconds);
    return CURL_SOCKOPT_OK;
}

static struct curl_slist *header_list(const struct http_request *request, bool asks_first)
{
    struct curl_slist *list =
        curl_slist_append(NULL, asks_first ? "Expect: 100-continue" : "Expect:");
    FOR_EACH(const char, header, request->headers)
        list = curl_slist_append(list, header);
    return list;
}

static void configure(struct exchange *exchange, struct curl_slist *headers)
{
    const struct http_request *request = exchange->request;
    struct link *link = exchange->link;
    link_begin(link, request->url);
    link->request.patience =
        MIN(link->store->stall_timeout, request->patience ?: NEVER) + request->extra_patience;
    link->request.may_destroy =
        !g_strv_contains((const char *[]){"GET", "HEAD", "PROPFIND", NULL}, request->method);
    if (request->body)
        link_upload(link, request->body);
    if (request->download)
        link_expect(link, request->download->size);
    CURL *easy = link->easy;
    if (request->login && !request->anonymous) {
        curl_easy_setopt(easy, CURLOPT_USERNAME, request->login->user);
        curl_easy_setopt(easy, CURLOPT_PASSWORD, exchange->login.password);
    }
    /* A proxy from the environment would carry the password off this machine. */
    if (request->is_direct || (request->login && address_is_loopback(request->login->host)))
        curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_NOBODY, (long)(strcmp(request->method, "HEAD") == 0));
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "stagefs");
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(easy, CURLOPT_SOCKOPTFUNCTION, on_socket);
    curl_easy_setopt(easy, CURLOPT_SOCKOPTDATA, link);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, exchange);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, exchange);
}

/* Takes the exchange's error. */
static struct error *end_login(struct exchange *exchange, struct error *error)
{
    const struct http_request *request = exchange->request;
    if (exchange->reply->status == 401 && exchange->login.password)
        error = error_first(login_refused(&exchange->login,
                                          request->explain_refusal(request->login, exchange->reply),
                                          !request->is_like_probe),
                            error);
    login_abandon(&exchange->login);
    return error;
}

static struct error *probe_login(struct exchange *waiting)
{
    AUTO_HTTP_REPLY reply = {.body = g_string_new(NULL)};
    const struct http_request *later = waiting->request;
    struct http_request request = {"PROPFIND", later->root_url, .login = later->login,
                                   .explain_refusal = later->explain_refusal,
                                   .is_like_probe = true};
    struct exchange probe = {waiting->link, &request, &reply, .login = waiting->login};
    struct curl_slist *headers = curl_slist_append(NULL, "Depth: 0");
    const struct lease *lease = lease_bind(NULL);
    configure(&probe, headers);
    CURLcode result = link_run(probe.link);
    take_head(&reply, probe.link->easy);
    struct error *error = end_login(&probe, link_error(probe.link, result));
    error_free(lease_begin_call()); /* its bytes must spare no other request */
    lease_bind(lease);
    curl_slist_free_all(headers);
    TRY(error);
    return reply.status == 429 || (reply.status >= 502 && reply.status <= 504)
               ? error_new(ERROR_BUSY, "the server is busy (HTTP %d)", reply.status)
               : NULL;
}

/* Only with the link in hand, since a turn says little about a request that is sent much later. */
static struct error *await_login_turn(struct exchange *exchange)
{
    struct logins *logins = exchange->request->anonymous ? NULL : exchange->link->store->logins;
    exchange->login = (struct login){.may_probe = true};
    TRY(login_begin(logins, &exchange->login));
    if (!exchange->login.is_probe || exchange->request->is_like_probe)
        return NULL;
    struct error *error = probe_login(exchange);
    exchange->login = (struct login){0};
    return error ?: login_begin(logins, &exchange->login);
}

/* Takes an unclear refusal. If the root accepts the same password, the 401 is just a reply. */
static struct error *clear_up(struct exchange *exchange, struct error *refusal)
{
    const char *refused = exchange->login.password;
    struct error *error = await_login_turn(exchange);
    bool is_good = !error && !exchange->login.is_trial && exchange->login.password == refused;
    login_abandon(&exchange->login);
    return is_good ? error_ignore(refusal, ERROR_BUSY) : error_first(error, refusal);
}

static struct error *send_request(struct exchange *exchange)
{
    const struct http_request *request = exchange->request;
    struct http_reply *reply = exchange->reply;
    struct curl_slist *headers = header_list(request, exchange->asks_first);
    configure(exchange, headers);
    CURLcode result = link_run(exchange->link);
    take_head(reply, exchange->link->easy);
    /* A server that refuses an upload may hang up on the rest of it. */
    if (result == CURLE_SEND_ERROR && reply->status >= 300)
        result = CURLE_OK;
    struct error *error = end_login(exchange, link_error(exchange->link, result));
    reply->repeated = exchange->link->request.sends > 1;
    /* MinIO hangs up without notice after it has refused a body. The next request would be sent
     * twice, and its own refusal could then not be believed. */
    if (request->is_direct || (request->body && reply->status >= 300))
        link_disconnect(exchange->link);
    curl_slist_free_all(headers);
    bool is_unclear = reply->status == 401 && exchange->login.password && !request->is_like_probe &&
                      error_is(error, ERROR_BUSY);
    return is_unclear ? clear_up(exchange, error) : error;
}

static struct error *perform_once(struct link_pool *pool, const struct http_request *request,
                                  struct http_reply *reply, bool asks_first)
{
    http_reply_clear(reply);
    reply->body = g_string_new(NULL);
    struct exchange exchange = {
        .request = request, .reply = reply, .asks_first = asks_first, .length = -1};
    TRY(link_pool_take(pool, &exchange.link));
    struct error *error = await_login_turn(&exchange) ?: send_request(&exchange);
    link_pool_return(pool, exchange.link);
    TRY(error ? error : take_body(&exchange, "", 0));
    return exchange.received < exchange.length ? wrong_length() : NULL;
}

/* A proxy that does not know "Expect" answers 417. libcurl never leaves out a header of ours. */
struct error *http_perform(struct link_pool *pool, const struct http_request *request,
                           struct http_reply *reply)
{
    bool is_large = request->body && request->body->size >= EXPECT_THRESHOLD;
    TRY(perform_once(pool, request, reply, is_large));
    return is_large && reply->status == 417 ? perform_once(pool, request, reply, false) : NULL;
}
