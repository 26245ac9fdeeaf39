/* One HTTP request on a pool of links. Redirects are not followed. Any thread may call, and has the
 * link to itself until the call returns. */
#pragma once

#include "base/io.h"
#include "store/address.h"
#include "store/curl/link_pool.h"
#include "store/logins.h"

#define HTTP_MAX_BODY (16 * MIB) /* of a reply that is kept in memory */
#define HTTP_MAX_HEADERS (256 * KIB)
#define HTTP_MAX_HEADER_LINES 2000 /* libcurl takes quadratic time to go through them */

struct http_reply {
    int status;
    GHashTable *headers; /* by name in lower case */
    GString *body;       /* unless it went to a sink */
    bool repeated;       /* the request was sent twice, and the first may have taken effect */
};

/* Takes the body of a successful reply. begin sees the headers first, and may refuse. If it sets
 * *length, a body of any other length is an error. */
struct http_download {
    struct error *(*begin)(const struct http_download *, const struct http_reply *reply,
                           int64_t *length);
    void *context;
    const struct store_sink *sink;
    int64_t offset, size; /* as in store_ops.get; here only a hint for the buffer */
};

struct http_request {
    const char *method;
    const char *url;
    const GPtrArray *headers;             /* "name: value" */
    const struct store_source *body;      /* or NULL */
    const struct http_download *download; /* or NULL */
    int64_t extra_patience;               /* for work that the server does in silence */
    const struct address *login;          /* for Basic authentication, or NULL */
    bool anonymous;                       /* goes the login's way, but without it */
    /* With a login that has a user: the error for a 401, and the URL for a probe of logins.h. */
    struct error *(*explain_refusal)(const struct address *login, const struct http_reply *reply);
    const char *root_url;
    bool is_like_probe; /* a PROPFIND of that URL */
    int64_t body_limit; /* if less than HTTP_MAX_BODY */
    int64_t patience;   /* if less than the stall timeout */
    bool is_direct;     /* on a connection of its own, and never through a proxy */
};

/* The body of a PUT or POST that has none: it still needs "Content-Length: 0". */
extern const struct store_source http_empty_body;

/* Any status is a success: an error means that no whole reply came, or is a callback's own.
 * A 401 to a login is an error too, unless root_url accepts that login.
 * `reply` starts zeroed or holds an earlier reply, and must be cleared in either case. */
struct error *http_perform(struct link_pool *pool, const struct http_request *request,
                           struct http_reply *reply);

void http_reply_clear(struct http_reply *reply);
#define AUTO_HTTP_REPLY __attribute__((cleanup(http_reply_clear))) struct http_reply

static inline bool http_succeeded(const struct http_reply *reply)
{
    return reply->status / 100 == 2;
}

/* NULL if it is missing. */
const char *http_header(const struct http_reply *reply, const char *name);

/* Nanoseconds since the epoch; 0 for NULL or what is no date. */
int64_t http_time(const char *text);

/* Where the body of a 200 or 206 reply lies in the whole file. */
struct http_extent {
    int64_t offset, size, total;
};
bool http_extent(const struct http_reply *reply, struct http_extent *extent);

/* The header that asks for a download's range; NULL for the whole file. */
char *http_range(const struct http_download *download);
/* For its `begin`: refuses any other range. */
struct error *http_check_range(const struct http_download *download, struct http_extent extent,
                               int64_t *length);
