/* A file of profiles, or the JSON of a credential_process. No key may end a header. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "store/s3/credentials.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(struct error *outcome, struct s3_credentials *keys)
{
    if (!outcome && (strpbrk(keys->key_id, "\r\n") || strpbrk(keys->session_token ?: "", "\r\n")))
        abort();
    error_free(outcome);
    s3_credentials_clear(keys);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    struct s3_credentials keys = {0};
    struct s3_profile profile = {.name = g_strdup("default")};
    check(s3_credentials_from_json(text, size, &keys), &keys);
    check(s3_profile_parse(text, &profile.config) ?: s3_credentials_from_profile(&profile, &keys),
          &keys);
    s3_profile_clear(&profile);
    return 0;
}
