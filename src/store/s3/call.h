/* One signed request to S3. A call belongs to one thread. */
#pragma once

#include <pthread.h>

#include "store/objects/request.h"
#include "store/s3/address.h"
#include "store/s3/cleaner.h"
#include "store/s3/conditions.h"
#include "store/s3/keyring.h"
#include "store/s3/placement.h"
#include "store/s3/quirks.h"
#include "store/s3/reply.h"

struct s3_store {
    /* Fixed at the opening. */
    struct store store;
    struct s3_address address;
    struct s3_placement placement;

    /* Each belongs to the module of that name. */
    struct link_pool *links;
    struct s3_keyring *keyring;
    struct s3_cleaner *cleaner;
    struct s3_quirks quirks;
    struct s3_spellings spellings; /* belongs to conditions.c */
    atomic_bool refuses_versions;  /* belongs to versions.c */

    /* Only call.c changes these, as the server's replies correct them. The lock is a leaf. */
    atomic_llong clock_offset;
    pthread_mutex_t region_lock;
    struct s3_region region;
};

struct s3_call {
    enum store_request kind;
    const char *method;
    const char *key; /* NULL for the bucket */
    const struct store_source *body;
    bool destroys; /* it may replace or delete an object */
    bool with_md5; /* whatever the server is known to need */
    bool accepts_gzip;
    bool for_google; /* it has an x-goog- header, which Google refuses beside x-amz- ones */
    const struct payload *claimed; /* for trials: sent in place of the true hashes */
    const struct http_download *download;
    const char *result;  /* the root element that means success; NULL if the status does */
    int64_t server_work; /* bytes that the server copies before it answers */
    GPtrArray *headers;
    GString *query; /* its parameters must be added in the order of their names */

    struct http_reply reply;
    xml *document; /* of a result or an error */
};

void s3_call_clear(struct s3_call *call);
#define AUTO_CALL __attribute__((cleanup(s3_call_clear))) struct s3_call

void s3_call_mtime(struct s3_call *call, int64_t mtime);

/* The server's errors name the method and the key. A source's or sink's come back as they are. */
struct error *s3_perform(struct s3_store *s3, struct s3_call *call);
