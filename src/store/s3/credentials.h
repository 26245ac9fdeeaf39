/* The keys that sign S3 requests, and the forms in which they come. */
#pragma once

#include "store/s3/profile.h"
#include "store/store.h"

#define S3_MAX_CREDENTIALS_TEXT (64 * KIB)

struct s3_credentials {
    char *key_id;
    char *secret;
    char *session_token; /* or NULL */
    int64_t expires;     /* nanoseconds since the epoch; 0 if unknown */
};

void s3_credentials_clear(struct s3_credentials *credentials);
#define AUTO_CREDENTIALS __attribute__((cleanup(s3_credentials_clear))) struct s3_credentials

struct s3_credentials s3_credentials_copy(const struct s3_credentials *credentials);
bool s3_credentials_equal(const struct s3_credentials *a, const struct s3_credentials *b);

/* For all of these, `credentials` starts zeroed, and the caller clears it after an error too. */
struct error *s3_credentials_from_environment(struct s3_credentials *credentials);
/* The keys that are written in the profile. */
struct error *s3_credentials_from_profile(const struct s3_profile *profile,
                                          struct s3_credentials *credentials);
/* What a credential_process prints, or a role's server sends. */
struct error *s3_credentials_from_json(const char *text, size_t size,
                                       struct s3_credentials *credentials);
struct error *s3_credentials_from_process(const char *command, const struct store *store,
                                          struct s3_credentials *credentials);

/* Trims text that is to go into a header, and refuses what could end one. Empty becomes NULL. */
struct error *s3_header_value(const char *what, const char *text, char **value);
