/* Chooses the back end for an address. */
#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "store/curl/tls.h"

static const struct {
    const char *scheme;
    struct error *(*open)(const struct store_config *, struct store **);
} back_ends[] = {
    {"ftp", ftp_store_open},
    {"s3", s3_store_open},
};

struct error *store_open(const struct store_config *config, struct store **store)
{
    TRY(tls_check_config(config));
    struct store_config complete = *config;
    if (!complete.stall_timeout)
        complete.stall_timeout = 30 * SECOND;
    g_autofree char *scheme = g_uri_parse_scheme(config->url);
    if (!scheme || !strstr(config->url, "://"))
        return dir_store_open(&complete, store);
    for (size_t i = 0; i < G_N_ELEMENTS(back_ends); i++)
        if (g_ascii_strcasecmp(scheme, back_ends[i].scheme) == 0)
            return back_ends[i].open(&complete, store);
    return error_new(ERROR_USAGE, EINVAL,
                     "%s:// is no kind of store: use /directory, ftp://user@host/path or "
                     "s3://bucket/prefix",
                     scheme);
}

void store_close(struct store *store)
{
    if (!store)
        return;
    char *name = store->name;
    store->ops->close(store);
    g_free(name);
}
