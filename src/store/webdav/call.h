/* One request to a WebDAV server. A call belongs to one thread. */
#pragma once

#include "store/curl/http.h"
#include "store/webdav/guarded.h"
#include "store/webdav/reply.h"

/* Which field in the head of a download gives the stamp that PROPFIND gives. */
enum webdav_field { WEBDAV_NO_FIELD, WEBDAV_ETAG, WEBDAV_LAST_MODIFIED };

/* What some servers do where they should refuse. */
enum webdav_habit {
    WEBDAV_PUT_MAKES_PARENTS = 1 << 0,  /* nginx with create_full_put_path */
    WEBDAV_MOVE_MAKES_PARENTS = 1 << 1, /* nginx */
    WEBDAV_MOVES_INTO = 1 << 2,         /* lighttpd: a file that is moved onto a directory */
    WEBDAV_MKCOL_REPEATS = 1 << 3,      /* rclone: a directory that exists is "created" */
    WEBDAV_GETS_BELOW_FILES = 1 << 4,   /* lighttpd: "file/name" is the file */
};

enum webdav_answer { WEBDAV_NOT_TRIED, WEBDAV_YES, WEBDAV_NO };

/* Fixed at the opening, but for what is found out on the way. Only the file that is named beside
 * each of those reads or writes it, and none needs a lock. */
struct webdav_store {
    struct store store;
    struct address address;
    struct link_pool *links;
    struct guarded *guarded;
    atomic_bool may_log_in; /* call.c: there is TLS, or the server has been asked and has none */
    atomic_bool describes_first; /* download.c: a download's head has lacked size or stamp */
    _Atomic enum webdav_field stamp_field;      /* download.c */
    atomic_uint habits;                         /* habits.c */
    _Atomic enum webdav_answer lists_dot_names; /* names.c */
    _Atomic enum webdav_answer writes_ranges;   /* upload.c */
    atomic_llong largest_body; /* upload.c: that is worth sending; INT64_MAX until one is refused */
};

static inline struct webdav_store *webdav_of(struct store *store)
{
    return (struct webdav_store *)store;
}

struct webdav_call {
    enum store_request kind;
    const char *method;
    const char *key;
    bool is_directory;       /* URLs end with a slash; set too if the server asks for that */
    const char *destination; /* a key */
    const char *headers[2];  /* up to the first NULL */
    const struct store_source *body;
    const struct http_download *download;

    struct http_reply reply;
};

/* A status other than 2xx is an error, and so is 207 to anything but PROPFIND. ERROR_ABSENT stands
 * for 404, and ERROR_CONFLICT for 412. The failure inside a 207 becomes the reply's status. */
struct error *webdav_perform(struct store *store, struct webdav_call *call);

static inline void webdav_call_clear(struct webdav_call *call)
{
    http_reply_clear(&call->reply);
}
#define AUTO_WEBDAV_CALL __attribute__((cleanup(webdav_call_clear))) struct webdav_call

/* Servers do not agree on the status for a name that is missing or in the way. Whether this one
 * is worth a second look. */
bool webdav_is_vague(const struct webdav_call *call);

/* The URL's path for a key, escaped. */
char *webdav_path(struct store *store, const char *key);
