/* A link is a libcurl handle with at most one connection, used by one thread at a time. */
#pragma once

#include <curl/curl.h>

#include "store/back_end.h"
#include "store/curl/lateness.h"
#include "store/curl/tls.h"

#define LINK_WATCH_MILLISECONDS 100

struct link {
    CURL *easy;
    CURLM *multi;
    const struct store *store;
    const struct tls *tls;
    struct lateness *lateness; /* of its server */
    bool is_warm;              /* the last request left its connection open */
    /* Sockets on which libcurl must not wait once the link is given up. A protocol with a goodbye
     * lists them, because libcurl blocks for the answer, which a stalled server never gives. */
    GArray *sockets;

    /* The current request. */
    struct link_request {
        int64_t patience; /* how long nothing may move */
        int64_t last_progress;
        curl_off_t bytes_moved;
        unsigned sends; /* above 1, libcurl repeated the request on a new connection */
        int64_t first_sent;
        bool may_destroy; /* so the caller has just looked at its target */
        const struct store_source *source;
        int64_t source_offset;
        int64_t source_ended;  /* when its last byte was read; 0 before */
        int64_t grace;         /* what the patience grows by then */
        struct error *failure; /* why we ended it ourselves */
        char detail[CURL_ERROR_SIZE];
    } request;
};

/* size is that of a protocol's own struct, which starts with the link and is zeroed. */
struct link *link_new(size_t size, const struct store *store, const struct tls *tls,
                      struct lateness *lateness);
void link_free(struct link *link);
void link_disconnect(struct link *link);

/* Resets the options of link->easy for a new request. */
void link_begin(struct link *link, const char *url);
/* The reply may take the longer, the larger the source is. */
void link_upload(struct link *link, const struct store_source *source);
/* Sizes the buffer for a download of that many bytes; -1 is unknown. */
void link_expect(struct link *link, int64_t size);

/* Runs the request until it ends, stalls or the store is cancelled. */
CURLcode link_run(struct link *link);

/* For callbacks: notes progress, or with an error why the request must end. Returns whether it
 * may go on. */
bool link_proceed(struct link *link, struct error *error);

/* For a callback that waits: asked every LINK_WATCH_MILLISECONDS, it ends a request that has
 * stalled or is cancelled. */
bool link_may_go_on(struct link *link);

/* The error for a result of link_run: a callback's own, or else libcurl's, classified. */
struct error *link_error(struct link *link, CURLcode result);

/* Whether the peer closed or reset the connection. */
bool link_was_cut(CURLcode result);
