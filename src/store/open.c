/* Chooses the back end for an address. */
#include <string.h>

#include "base/pool.h"
#include "store/back_end.h"
#include "store/curl/tls.h"
#include "store/logins.h"
#include "store/unflushed.h"

static const struct {
    const char *scheme;
    struct error *(*open)(const struct store_config *, struct store **);
} back_ends[] = {
    {"az", azure_store_open},      {"ftp", ftp_store_open},        {"ftpes", ftp_store_open},
    {"ftps", ftp_store_open},      {"s3", s3_store_open},          {"sftp", sftp_store_open},
    {"webdav", webdav_store_open}, {"webdavs", webdav_store_open},
};

/* No message repeats the address, because a mistyped one may hold a password. */
static struct error *open_by_scheme(const struct store_config *config, struct store **store)
{
    const char *scheme = g_uri_peek_scheme(config->url);
    bool is_url = scheme && strstr(config->url, "://");
    g_autoptr(GString) known = g_string_new(NULL);
    for (size_t i = 0; scheme && i < G_N_ELEMENTS(back_ends); i++) {
        if (g_str_equal(scheme, back_ends[i].scheme))
            return is_url ? back_ends[i].open(config, store)
                          : error_new(ERROR_USAGE,
                                      "write %s:// for a server, or ./%s: for a directory of that "
                                      "name",
                                      scheme, scheme);
        g_string_append_printf(known, " %s://", back_ends[i].scheme);
    }
    if (!is_url)
        return dir_store_open(config, store);
    return error_new(ERROR_USAGE, "%.64s:// is no kind of store: use /directory or one of%s",
                     scheme, known->str);
}

struct error *store_open(const struct store_config *config, struct store **store)
{
    *store = NULL;
    struct error *error = tls_check_config(config) ?: open_by_scheme(config, store);
    if (error)
        g_clear_pointer(store, store_close);
    if (*store && config->is_attended)
        logins_urge((*store)->logins, LOGIN_INSISTS);
    return error;
}

void store_close(struct store *store)
{
    if (!store)
        return;
    store->cancelled = true; /* a helper may still wait for the server */
    g_clear_pointer(&store->helpers, pool_free);
    g_clear_pointer(&store->unflushed, unflushed_free);
    g_free(store->name);
    struct logins *logins = store->logins; /* a connection may be logging in until then */
    store->ops->close(store);
    g_clear_pointer(&logins, logins_free);
}
