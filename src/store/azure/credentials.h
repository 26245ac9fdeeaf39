/* An account's key or a shared access signature (SAS), and what came with it. They never change
 * once they are parsed, and are shared by count. No message repeats them. */
#pragma once

#include "store/store.h"

typedef struct azure_credentials {
    char *key; /* in base 64; NULL if there is a SAS */
    char *sas; /* a query without its "?" */
    /* Each is NULL unless a connection string or the URL of a SAS names it. */
    char *account, *endpoint, *protocol, *suffix;
} azure_credentials;

/* Takes a key, a SAS, a URL with a SAS, or a connection string, and tells them apart. */
struct error *azure_credentials_parse(const char *text, azure_credentials **credentials);

/* From the file, or with NULL from the variables. Refuses those of another account. *origin names
 * the file or the variable. */
struct error *azure_credentials_find(const char *file, const char *account,
                                     azure_credentials **credentials, const char **origin);

void azure_credentials_release(azure_credentials *credentials);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(azure_credentials, azure_credentials_release)

bool azure_credentials_equal(const azure_credentials *a, const azure_credentials *b);
/* False for a key, and for a SAS whose end only the server knows. */
bool azure_credentials_have_expired(const azure_credentials *credentials, int64_t now);

/* ISO 8601 in UTC, without a fraction. */
char *azure_format_seconds(int64_t time);
