#include "store/curl/http.h"

#include <errno.h>
#include <string.h>

#include "base/scope.h"

/* From here on, a round trip to learn of a refusal is cheaper than sending the body in vain. */
#define EXPECT_THRESHOLD (4 * MIB)

struct exchange {
    struct link *link;
    const struct http_request *request;
    struct http_reply *reply;
    size_t header_bytes;
    bool streaming;
};

static struct error *too_large(const char *part, int64_t limit)
{
    return error_new(ERROR_OVERFLOW,
                     "the %s of the server's reply is larger than the limit of %d KiB", part,
                     (int)(limit / KIB));
}

static size_t on_header(char *data, G_GNUC_UNUSED size_t one, size_t size, void *context)
{
    struct exchange *exchange = context;
    exchange->header_bytes += size;
    if (exchange->header_bytes > HTTP_MAX_HEADERS)
        return link_proceed(exchange->link, too_large("head", HTTP_MAX_HEADERS));
    g_autofree char *line = g_strchomp(g_strndup(data, size));
    http_reply_add_line(exchange->reply, line);
    return link_proceed(exchange->link, NULL) ? size : 0;
}

static struct error *begin_download(struct exchange *exchange)
{
    const struct http_download *download = exchange->request->download;
    if (exchange->streaming || !download || !http_succeeded(exchange->reply))
        return NULL;
    exchange->streaming = true;
    return download->begin(download->context, exchange->reply);
}

static struct error *take_body(struct exchange *exchange, const char *data, size_t size)
{
    TRY(begin_download(exchange));
    if (exchange->streaming) {
        const struct store_sink *sink = exchange->request->download->sink;
        return size ? sink->write(sink->context, data, size) : NULL;
    }
    GString *body = exchange->reply->body;
    if (!body)
        return error_new(ERROR_PROTOCOL, "the server does not speak HTTP");
    if (body->len + size > HTTP_MAX_BODY)
        return too_large("body", HTTP_MAX_BODY);
    g_string_append_len(body, data, (gssize)size);
    return NULL;
}

static size_t on_body(char *data, G_GNUC_UNUSED size_t one, size_t size, void *context)
{
    struct exchange *exchange = context;
    return link_proceed(exchange->link, take_body(exchange, data, size)) ? size : 0;
}

static struct curl_slist *header_list(const struct http_request *request)
{
    bool large = request->body && request->body->size >= EXPECT_THRESHOLD;
    struct curl_slist *list = curl_slist_append(NULL, large ? "Expect: 100-continue" : "Expect:");
    FOR_EACH(const char, header, request->headers)
        list = curl_slist_append(list, header);
    return list;
}

static void set_login(CURL *easy, const struct remote *login, bool anonymous)
{
    curl_easy_setopt(easy, CURLOPT_USERNAME, anonymous ? NULL : login->user);
    curl_easy_setopt(easy, CURLOPT_PASSWORD, anonymous ? NULL : login->password);
    /* A proxy from the environment would carry the password off this machine. */
    if (remote_is_loopback(login))
        curl_easy_setopt(easy, CURLOPT_PROXY, "");
}

static void configure(struct exchange *exchange, struct curl_slist *headers)
{
    const struct http_request *request = exchange->request;
    struct link *link = exchange->link;
    link_begin(link, request->url);
    link->request.patience += request->extra_patience;
    if (request->body)
        link_upload(link, request->body);
    if (request->download)
        link_expect(link, request->download->size);
    CURL *easy = link->easy;
    if (request->login)
        set_login(easy, request->login, request->anonymous);
    curl_easy_setopt(easy, CURLOPT_NOBODY, (long)(strcmp(request->method, "HEAD") == 0));
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "stagefs");
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, exchange);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, exchange);
}

struct error *http_perform(struct link_pool *pool, const struct http_request *request,
                           struct http_reply *reply)
{
    http_reply_clear(reply);
    struct exchange exchange = {.request = request, .reply = reply};
    TRY(link_pool_take(pool, &exchange.link));
    struct curl_slist *headers = header_list(request);
    configure(&exchange, headers);
    CURLcode result = link_run(exchange.link);
    /* A server that refuses an upload may hang up on the rest of it. */
    if (result == CURLE_SEND_ERROR && reply->status >= 300)
        result = CURLE_OK;
    struct error *error = link_error(exchange.link, result);
    reply->repeated = exchange.link->request.sends > 1;
    /* MinIO hangs up without notice after it has refused a body. The next request would be sent
     * twice, and its own refusal could then not be believed. */
    if (request->body && reply->status >= 300)
        link_disconnect(exchange.link);
    link_pool_return(pool, exchange.link);
    curl_slist_free_all(headers);
    return error ? error : take_body(&exchange, "", 0);
}
