/* One signed request to S3. A call belongs to one thread. What calls share is in struct s3_store:
 * it is atomic, fixed at the opening, or has a lock of its own. region_lock is a leaf. */
#pragma once

#include <pthread.h>

#include "store/s3/address.h"
#include "store/s3/cleaner.h"
#include "store/s3/keyring.h"
#include "store/s3/payload.h"
#include "store/s3/placement.h"
#include "store/s3/reply.h"

struct s3_store {
    struct store store;
    struct s3_address address;
    struct s3_keyring *keyring;
    struct s3_placement placement;
    struct s3_cleaner *cleaner;
    struct link_pool *links;
    struct pool *helpers;
    atomic_bool lists_empty_prefixes, is_seaweedfs;
    atomic_bool has_legacy_markers; /* a listing showed a "dir_$folder$" */

    /* Found by quirks.c. */
    atomic_bool was_tried;
    atomic_bool needs_md5; /* the server ignores the SHA-256, or Object Lock demands more */
    _Atomic enum { S3_BACKSLASH_UNTRIED, S3_BACKSLASH_KEPT, S3_BACKSLASH_LOST } backslash;

    /* Corrected from the server's replies. */
    atomic_llong clock_offset;
    pthread_mutex_t region_lock;
    struct s3_region region;
};

struct s3_call {
    enum store_request kind;
    const char *method;
    const char *key; /* NULL for the bucket */
    const struct store_source *body;
    bool with_md5;                    /* whatever the server is known to need */
    const struct s3_payload *claimed; /* for trials: sent in place of the true hashes */
    const struct http_download *download;
    const char *result;  /* the root element that means success; NULL if the status does */
    int64_t server_work; /* bytes that the server copies before it answers */
    GPtrArray *headers;
    GString *query;

    struct http_reply reply;
    xml *document; /* of a result or an error */
};

void s3_call_clear(struct s3_call *call);
#define AUTO_CALL __attribute__((cleanup(s3_call_clear))) struct s3_call

/* "name: value", with the name in lower case. */
void s3_call_header(struct s3_call *call, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* Parameters must be added in the order of their names. */
void s3_call_parameter(struct s3_call *call, const char *name, const char *value);
void s3_call_expect(struct s3_call *call, const struct store_item *expect);
void s3_call_mtime(struct s3_call *call, int64_t mtime);

/* The server's errors name the method and the key. A source's or sink's come back as they are. */
struct error *s3_perform(struct s3_store *s3, struct s3_call *call);

/* To a condition on a file, "no such key" is a failed condition. */
struct error *s3_conflict_if_gone(const struct s3_call *call, const struct store_item *expect,
                                  struct error *outcome);
