#include "store/objects/location.h"

#include "base/path.h"
#include "store/back_end.h"

static char *without_final_slashes(const char *path)
{
    size_t length = strlen(path);
    while (length && path[length - 1] == '/')
        length--;
    return g_strndup(path, length);
}

struct error *endpoint_parse(const char *url, struct endpoint *endpoint)
{
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_ENCODED, NULL);
    const char *scheme = uri ? g_uri_get_scheme(uri) : "", *host = uri ? g_uri_get_host(uri) : "";
    bool secure = g_str_equal(scheme, "https");
    if ((!secure && !g_str_equal(scheme, "http")) || !host || g_uri_get_userinfo(uri) ||
        !location_consists_of(host, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS ".-_:") ||
        g_uri_get_query(uri))
        return error_new(ERROR_USAGE, "the endpoint is not valid: write http://host[:port] or "
                                      "https://host[:port], without a user or password");
    int port = g_uri_get_port(uri) == (secure ? 443 : 80) ? -1 : g_uri_get_port(uri);
    g_autofree char *origin = g_uri_join(G_URI_FLAGS_NONE, NULL, NULL, host, port, "", NULL, NULL);
    *endpoint = (struct endpoint){.scheme = g_strdup(scheme),
                                  .host = g_strdup(host),
                                  .authority = g_strdup(origin + strlen("//")),
                                  .path = without_final_slashes(g_uri_get_path(uri))};
    return NULL;
}

void endpoint_clear(struct endpoint *endpoint)
{
    g_free(endpoint->scheme);
    g_free(endpoint->host);
    g_free(endpoint->authority);
    g_free(endpoint->path);
}

struct error *location_parse_prefix(const char *path, char **prefix)
{
    g_autofree char *inner = without_final_slashes(path + strspn(path, "/"));
    if (*inner && (!path_is_safe(inner) || !g_utf8_validate(inner, -1, NULL)))
        return error_new(ERROR_USAGE,
                         "the prefix in the address must be UTF-8, without //, . or ..");
    *prefix = g_strconcat(inner, *inner ? "/" : "", NULL);
    return NULL;
}

struct error *location_check_key(const char *key)
{
    g_autofree char *path = g_strndup(key, strlen(key) - g_str_has_suffix(key, "/"));
    TRY(store_check_key(*path ? path : ".")); /* the root is no object */
    return g_utf8_validate(key, -1, NULL)
               ? NULL
               : error_new(ERROR_BAD_ENCODING, "the name of an object must be UTF-8");
}

const char *location_variable(const char *name)
{
    const char *value = g_getenv(name);
    return value && *value ? value : NULL;
}
