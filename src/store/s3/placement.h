/* How new objects are stored: their storage class and their encryption. */
#pragma once

#include "store/store.h"

struct s3_placement {
    char *storage_class;    /* of users' files; NULL leaves it to the bucket */
    const char *encryption; /* in S3's spelling, or NULL */
    char *kms_key;
};

/* The caller clears the placement after an error too. */
struct error *s3_placement_parse(const struct store_config *config, struct s3_placement *placement);
void s3_placement_clear(struct s3_placement *placement);

struct http_reply;
struct s3_call;

/* Adds the headers to a call that makes an object under call->key. */
void s3_placement_apply(const struct s3_placement *placement, struct s3_call *call);

/* For a copy: adds the headers of its source for whatever the options leave open. */
void s3_placement_inherit(const struct s3_placement *placement, const struct http_reply *source,
                          struct s3_call *call);
