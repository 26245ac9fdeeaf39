#include "store/s3/credentials.h"

#include <errno.h>

#include "store/s3/address.h"

/* A value from a file with Windows line ends has a carriage return at its end. */
static struct error *read_variable(const char *name, char **value)
{
    const char *text = s3_variable(name);
    *value = text ? g_strstrip(g_strdup(text)) : NULL;
    for (const char *letter = text ? *value : ""; *letter; letter++)
        if (g_ascii_iscntrl(*letter))
            return error_new(ERROR_USAGE, EINVAL, "%s holds a control character", name);
    return NULL;
}

struct error *s3_credentials_find(struct s3_credentials *credentials)
{
    *credentials = (struct s3_credentials){0};
    TRY(read_variable("AWS_ACCESS_KEY_ID", &credentials->key_id));
    TRY(read_variable("AWS_SECRET_ACCESS_KEY", &credentials->secret));
    TRY(read_variable("AWS_SESSION_TOKEN", &credentials->session_token));
    if (!credentials->key_id || !credentials->secret)
        return error_new(ERROR_USAGE, EINVAL,
                         "no keys for S3: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    return NULL;
}

void s3_credentials_clear(struct s3_credentials *credentials)
{
    g_free(credentials->key_id);
    g_free(credentials->secret);
    g_free(credentials->session_token);
    *credentials = (struct s3_credentials){0};
}
