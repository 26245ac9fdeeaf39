/* Chooses where the keys come from, and keeps them fresh. Any thread may call. Its lock is a leaf,
 * and is given up while keys are fetched. */
#pragma once

#include "store/s3/credentials.h"

struct s3_keyring;
struct s3_store;

/* Reads variables and files, but runs and sends nothing. The caller frees the keyring after an
 * error too. */
struct error *s3_keyring_open(const struct store_config *config, struct s3_keyring **result);
void s3_keyring_free(struct s3_keyring *keyring);

/* The profile, which is zeroed if none applies; only until the first request. */
const struct s3_profile *s3_keyring_profile(const struct s3_keyring *keyring);
/* The source of the keys in words; NULL for the variables. */
const char *s3_keyring_origin(const struct s3_keyring *keyring);

/* A copy of the current keys. One caller renews them when it is time, while the others go on. */
struct error *s3_keyring_get(struct s3_store *s3, struct s3_credentials *credentials);

/* For keys that the server has refused. Returns whether there are others now. */
bool s3_keyring_doubt(struct s3_store *s3, const struct s3_credentials *refused);
