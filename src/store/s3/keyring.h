/* Chooses where the keys come from, and keeps them fresh. */
#pragma once

#include <pthread.h>

#include "store/s3/role.h"

struct s3_keyring {
    enum { S3_FROM_VARIABLES, S3_FROM_PROFILE, S3_FROM_PROCESS, S3_FROM_ROLE } source;
    char *origin;              /* the source in words */
    struct s3_profile profile; /* zeroed if none applies */
    struct s3_role role;
    int64_t timeout;

    pthread_mutex_t lock;
    pthread_cond_t fetched;
    struct s3_credentials current;
    bool is_fetching;
    int64_t renew_at;      /* by the server's clock, like the keys' own expiry */
    int64_t next_doubt;    /* the steady time from which a refusal may cause a renewal again */
    struct error *failure; /* of the last fetch */
};

struct s3_store;

/* Reads variables and files, but runs and sends nothing. The caller clears the keyring after an
 * error too. */
struct error *s3_keyring_open(const struct store_config *config, struct s3_keyring *keyring);
void s3_keyring_clear(struct s3_keyring *keyring);

/* A copy of the current keys. One caller renews them when it is time, while the others go on. */
struct error *s3_keyring_get(struct s3_store *s3, struct s3_credentials *credentials);

/* For keys that the server has refused. Returns whether there are others now. */
bool s3_keyring_doubt(struct s3_store *s3, const struct s3_credentials *refused);
