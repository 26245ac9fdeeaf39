/* Where an S3 store is, and the URLs of its keys. */
#pragma once

#include "store/objects/location.h"
#include "store/s3/profile.h"
#include "store/store.h"

#define S3_MAX_KEY 1024

struct s3_region {
    char name[64];
};

struct s3_address {
    char *bucket;
    char *prefix; /* "" or ending in "/" */
    char *scheme;
    char *authority; /* of a custom endpoint; NULL for AWS */
    char *base_path; /* of the endpoint, escaped, without a slash at its end */
    bool virtual_host;
    struct s3_region region; /* to try first */
};

/* What the options leave open comes from the AWS_* variables, and then from the profile, which may
 * be zeroed. The caller clears the address after an error too. */
struct error *s3_address_parse(const struct store_config *config, const struct s3_profile *profile,
                               struct s3_address *address);
void s3_address_clear(struct s3_address *address);

/* Refuses what could not be part of a host name. */
bool s3_region_parse(const char *text, struct s3_region *region);

char *s3_host(const struct s3_address *address, const struct s3_region *region);

/* The escaped path of a key, or with NULL of the bucket. */
char *s3_path(const struct s3_address *address, const char *key);

/* Refuses a key that S3 cannot hold. It may end in "/". */
struct error *s3_check_key(const struct s3_address *address, const char *key);
