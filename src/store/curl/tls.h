/* How links check a server. It must show a certificate for its name, or the very one that the user
 * gave. */
#pragma once

#include <curl/curl.h>

#include "store/store.h"

struct tls {
    char *ca_file; /* NULL for the system's authorities */
    char *pin;     /* the hash of the one public key that is trusted, or NULL */
    bool only_1_2;
};

/* Refuses a ca_file, pin_file or tls_max that cannot work. */
struct error *tls_check_config(const struct store_config *config);

struct tls tls_from_config(const struct store_config *config);
void tls_clear(struct tls *tls);
void tls_apply(const struct tls *tls, CURL *easy);

/* The way out of a failure of TLS that will not go away by itself; NULL for any other result. */
const char *tls_remedy(CURLcode result, const char *detail);
