/* Chooses the back end for an address. */
#include <string.h>

#include "base/clock.h"
#include "store/back_end.h"
#include "store/curl/tls.h"

static const struct back_end {
    const char *scheme;
    struct error *(*open)(const struct store_config *, struct store **);
} back_ends[] = {
    {"ftp", ftp_store_open},        {"ftpes", ftp_store_open}, {"ftps", ftp_store_open},
    {"s3", s3_store_open},          {"sftp", sftp_store_open}, {"webdav", webdav_store_open},
    {"webdavs", webdav_store_open},
};

static const struct back_end *find_back_end(const char *scheme)
{
    for (size_t i = 0; scheme && i < G_N_ELEMENTS(back_ends); i++)
        if (g_str_equal(scheme, back_ends[i].scheme))
            return &back_ends[i];
    return NULL;
}

static struct error *unknown_scheme(const char *scheme)
{
    g_autoptr(GString) known = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(back_ends); i++)
        g_string_append_printf(known, " %s://", back_ends[i].scheme);
    return error_new(ERROR_USAGE, "%.64s:// is no kind of store: use /directory or one of%s",
                     scheme, known->str);
}

/* No message repeats the address, because a mistyped one may hold a password. */
struct error *store_open(const struct store_config *config, struct store **store)
{
    TRY(tls_check_config(config));
    struct store_config complete = *config;
    if (!complete.stall_timeout)
        complete.stall_timeout = 30 * SECOND;
    const char *scheme = g_uri_peek_scheme(config->url);
    const struct back_end *back_end = find_back_end(scheme);
    if (scheme && strstr(config->url, "://"))
        return back_end ? back_end->open(&complete, store) : unknown_scheme(scheme);
    if (back_end)
        return error_new(ERROR_USAGE,
                         "write %s:// for a server, or ./%s: for a directory of that name", scheme,
                         scheme);
    return dir_store_open(&complete, store);
}

void store_close(struct store *store)
{
    if (!store)
        return;
    char *name = store->name;
    store->ops->close(store);
    g_free(name);
}
