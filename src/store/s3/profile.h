/* A profile in the two files of the AWS tools, ~/.aws/credentials and ~/.aws/config. */
#pragma once

#include "base/error.h"

#define S3_MAX_PROFILE_LINE 16384

struct s3_profile {
    char *name;
    char *credentials_path, *config_path;
    GHashTable *credentials, *config; /* all of each file, from s3_profile_parse */
};

/* Finds the files, and reads nothing yet. */
void s3_profile_init(struct s3_profile *profile, const char *name);
void s3_profile_clear(struct s3_profile *profile);

/* Reads both files anew. One that is missing is empty. */
struct error *s3_profile_read(struct s3_profile *profile);
bool s3_profile_exists(const struct s3_profile *profile);

/* From either file; NULL if it is missing or empty. A nested setting is "s3.addressing_style". */
const char *s3_profile_get(const struct s3_profile *profile, const char *key);
const char *s3_profile_get_from_credentials(const struct s3_profile *profile, const char *key);
const char *s3_profile_endpoint(const struct s3_profile *profile);

/* Gives values by "section\nkey", and an empty one under "section\n". */
struct error *s3_profile_parse(const char *text, GHashTable **values);
