/* One request to a WebDAV server, and what its status means. A call belongs to one thread. What
 * calls share is in struct webdav_store, and is atomic or fixed at the opening. */
#pragma once

#include "store/curl/http.h"
#include "store/curl/remote.h"

enum webdav_answer { WEBDAV_NOT_TRIED, WEBDAV_YES, WEBDAV_NO };

struct webdav_store {
    struct store store;
    struct remote address;
    struct link_pool *links;
    /* Found out on the way. */
    _Atomic enum webdav_answer writes_ranges, lists_dot_names;
    atomic_bool may_log_in;      /* there is TLS, or the server has been asked and has none */
    atomic_llong largest_body;   /* that is worth sending; INT64_MAX until one is refused */
    atomic_bool describes_first; /* the head of a download lacks the size or the ETag */
};

static inline struct webdav_store *webdav_of(struct store *store)
{
    return (struct webdav_store *)store;
}

struct webdav_call {
    const char *method;
    const char *key;
    bool is_directory;       /* URLs end with a slash; set too if the server asks for that */
    const char *destination; /* a key */
    const char *headers[2];
    const struct store_source *body;
    const struct http_download *download;

    struct http_reply reply;
};

/* A status other than 2xx is an error, and so is 207 to anything but PROPFIND. ERROR_ABSENT stands
 * for 404, and ERROR_CONFLICT for 412. */
struct error *webdav_perform(struct webdav_store *dav, struct webdav_call *call);

static inline void webdav_call_clear(struct webdav_call *call)
{
    http_reply_clear(&call->reply);
}
#define AUTO_WEBDAV_CALL __attribute__((cleanup(webdav_call_clear))) struct webdav_call

/* For a status inside a listing, too. `body` may be empty. */
struct error *webdav_status_error(int status, const char *body);

/* Servers do not agree on the status for a name that is missing or in the way. Whether this one
 * is worth a second look. */
bool webdav_is_vague(const struct webdav_call *call);

/* The URL's path for a key, escaped. */
char *webdav_path(const struct webdav_store *dav, const char *key);
