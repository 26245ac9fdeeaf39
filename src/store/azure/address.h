/* Where an Azure store is: az://account/container[/prefix], and the server of that account. */
#pragma once

#include "store/azure/credentials.h"
#include "store/objects/location.h"

#define AZURE_MAX_NAME 1024 /* characters of UTF-16 */
#define AZURE_MAX_SEGMENTS 254

struct azure_address {
    char *account, *container;
    char *prefix; /* "" or ending in "/" */
    struct endpoint endpoint;
};

/* The caller clears the address after an error too. */
struct error *azure_address_parse(const char *url, struct azure_address *address);
/* Takes `endpoint` unless that is NULL, then what the credentials say, then Microsoft's cloud. */
struct error *azure_address_find_server(struct azure_address *address, const char *endpoint,
                                        const azure_credentials *credentials);
void azure_address_clear(struct azure_address *address);

/* The escaped path of a key, or with NULL of the container. */
char *azure_path(const struct azure_address *address, const char *key);
/* The query and the SAS may be NULL. */
char *azure_url(const struct azure_address *address, const char *key, const char *query,
                const char *sas);

/* Refuses a key that Azure cannot hold. It may end in "/". */
struct error *azure_check_key(const struct azure_address *address, const char *key);
