/* Signatures with an account's key, which libcurl does not have. */
#pragma once

#include "store/azure/address.h"

/* The first that has the tier Cold. Listings have said since earlier which names are encoded. */
#define AZURE_VERSION "2021-12-02"

struct azure_signing {
    const char *method;
    const char *path;         /* escaped */
    const char *query;        /* escaped, with each name once and in lower case; or NULL */
    const GPtrArray *headers; /* "name: value", with names in lower case */
    int64_t length;           /* of the body */
};

char *azure_string_to_sign(const char *account, const struct azure_signing *request);
/* The whole header, by the scheme Shared Key. */
char *azure_authorization(const char *account, const char *account_key,
                          const struct azure_signing *request);

/* A SAS that allows nothing but to read one blob. */
char *azure_sas_for_reading(const struct azure_address *address, const char *account_key,
                            const char *key, int64_t until);
