/* The keys that sign S3 requests. */
#pragma once

#include "base/error.h"

struct s3_credentials {
    char *key_id;
    char *secret;
    char *session_token; /* or NULL */
};

/* The caller clears the credentials after an error too. */
struct error *s3_credentials_find(struct s3_credentials *credentials);
void s3_credentials_clear(struct s3_credentials *credentials);
