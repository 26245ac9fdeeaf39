#include "store/azure/address.h"

#define LOWER_AND_DIGITS G_CSET_a_2_z G_CSET_DIGITS

static bool is_name(const char *text, const char *letters, size_t longest)
{
    return location_consists_of(text, letters) && strlen(text) >= 3 && strlen(text) <= longest;
}

static bool holds_secret(const char *place)
{
    return strcspn(place, ":@") < strcspn(place, "/") || strstr(place, "?sig=") ||
           strstr(place, "&sig=") || strcasestr(place, "AccountKey=");
}

/* The address is not repeated: a mistaken one may hold a secret. */
struct error *azure_address_parse(const char *url, struct azure_address *address)
{
    *address = (struct azure_address){0};
    const char *place = g_ascii_strncasecmp(url, "az://", 5) == 0 ? url + 5 : "";
    if (holds_secret(place))
        return error_new(ERROR_USAGE,
                         "a key or SAS in the address would show in the process list: write "
                         "az://account/container[/prefix], and use -o password_file=FILE, "
                         "AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN");
    const char *container = strchrnul(place, '/');
    address->account = g_ascii_strdown(place, container - place);
    container += *container == '/';
    const char *prefix = strchrnul(container, '/');
    address->container = g_strndup(container, prefix - container);
    if (!is_name(address->account, LOWER_AND_DIGITS, 24))
        return error_new(ERROR_USAGE,
                         "the address names no storage account, which has 3 to 24 letters and "
                         "digits: write az://account/container[/prefix], without a host");
    if (!is_name(address->container, LOWER_AND_DIGITS "-", 63) &&
        !g_str_equal(address->container, "$web"))
        return error_new(ERROR_USAGE,
                         "the address names no container, which has 3 to 63 small letters, digits "
                         "and hyphens: write az://account/container[/prefix]");
    TRY(location_parse_prefix(prefix, &address->prefix));
    if (strchr(address->prefix, '\\') || strstr(address->prefix, "./"))
        return error_new(ERROR_USAGE, "Azure would change the prefix in the address: choose one "
                                      "without a backslash, whose names do not end in a dot");
    return NULL;
}

struct error *azure_address_find_server(struct azure_address *address, const char *endpoint,
                                        const azure_credentials *credentials)
{
    g_autofree char *usual =
        g_strdup_printf("%s://%s.blob.%s", credentials->protocol ?: "https", address->account,
                        credentials->suffix ?: "core.windows.net");
    struct endpoint *server = &address->endpoint;
    TRY(endpoint_parse(endpoint ?: credentials->endpoint ?: usual, server));
    /* Such a host cannot name the account, so an emulator expects it in the path. */
    if (!*server->path && (g_hostname_is_ip_address(server->host) || !strchr(server->host, '.'))) {
        g_free(server->path);
        server->path = g_strconcat("/", address->account, NULL);
    }
    return NULL;
}

void azure_address_clear(struct azure_address *address)
{
    g_free(address->account);
    g_free(address->container);
    g_free(address->prefix);
    endpoint_clear(&address->endpoint);
}

char *azure_path(const struct azure_address *address, const char *key)
{
    GString *path = g_string_append_c(g_string_new(address->endpoint.path), '/');
    g_string_append_uri_escaped(path, address->container, NULL, FALSE);
    if (key) {
        g_string_append_uri_escaped(g_string_append_c(path, '/'), address->prefix, "/", FALSE);
        g_string_append_uri_escaped(path, key, "/", FALSE);
    }
    return g_string_free(path, FALSE);
}

char *azure_url(const struct azure_address *address, const char *key, const char *query,
                const char *sas)
{
    g_autofree char *path = azure_path(address, key);
    return g_strconcat(address->endpoint.scheme, "://", address->endpoint.authority, path,
                       query || sas ? "?" : "", query ?: "", query && sas ? "&" : "", sas, NULL);
}

struct error *azure_check_key(const struct azure_address *address, const char *key)
{
    TRY(location_check_key(key));
    if (strchr(key, '\\'))
        return error_new(ERROR_INVALID, "Azure would turn the backslash into a slash");
    g_autofree char *name = g_strconcat(address->prefix, key, NULL);
    unsigned length = 0, segments = 1;
    for (const char *at = name; *at; at = g_utf8_next_char(at)) {
        length += g_utf8_get_char(at) > 0xffff ? 2 : 1;
        segments += at[0] == '/' && at[1];
    }
    if (length > AZURE_MAX_NAME || segments > AZURE_MAX_SEGMENTS)
        return error_new(ERROR_NAME_TOO_LONG,
                         "the name of a blob has at most %d characters and %d levels",
                         AZURE_MAX_NAME, AZURE_MAX_SEGMENTS);
    return NULL;
}
