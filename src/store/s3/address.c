#include "store/s3/address.h"

#include <string.h>

#include "base/path.h"
#include "store/back_end.h"

#define LOWER_AND_DIGITS G_CSET_a_2_z G_CSET_DIGITS

const char *s3_variable(const char *name)
{
    const char *value = g_getenv(name);
    return value && *value ? value : NULL;
}

static bool consists_of(const char *text, const char *letters)
{
    return *text && !text[strspn(text, letters)];
}

bool s3_region_parse(const char *text, struct s3_region *region)
{
    if (!text || strlen(text) >= sizeof region->name ||
        !consists_of(text, LOWER_AND_DIGITS G_CSET_A_2_Z "-_"))
        return false;
    g_strlcpy(region->name, text, sizeof region->name);
    return true;
}

/* The address is not repeated: a mistaken one may hold a secret. */
static struct error *parse_url(const char *url, struct s3_address *address)
{
    const char *start = g_ascii_strncasecmp(url, "s3://", 5) == 0 ? url + 5 : "";
    const char *end = strchrnul(start, '/');
    address->bucket = g_strndup(start, end - start);
    if (!consists_of(address->bucket, LOWER_AND_DIGITS G_CSET_A_2_Z ".-_") ||
        !path_name_is_safe(address->bucket))
        return error_new(ERROR_USAGE,
                         "the S3 address names no bucket: write s3://bucket[/prefix], with the "
                         "server in -o endpoint=URL and the keys in the AWS_* variables");
    g_autofree char *prefix = g_strdup(end + strspn(end, "/"));
    while (g_str_has_suffix(prefix, "/"))
        prefix[strlen(prefix) - 1] = '\0';
    if (*prefix && (!path_is_safe(prefix) || !g_utf8_validate(prefix, -1, NULL)))
        return error_new(ERROR_USAGE,
                         "the prefix in the S3 address must be UTF-8, without //, . or ..");
    address->prefix = g_strconcat(prefix, *prefix ? "/" : "", NULL);
    return NULL;
}

static struct error *parse_endpoint(const char *endpoint, struct s3_address *address)
{
    g_autoptr(GUri) uri = g_uri_parse(endpoint, G_URI_FLAGS_ENCODED, NULL);
    const char *scheme = uri ? g_uri_get_scheme(uri) : "", *host = uri ? g_uri_get_host(uri) : "";
    bool secure = g_str_equal(scheme, "https");
    if ((!secure && !g_str_equal(scheme, "http")) || !host || g_uri_get_userinfo(uri) ||
        !consists_of(host, LOWER_AND_DIGITS G_CSET_A_2_Z ".-_:") || g_uri_get_query(uri))
        return error_new(ERROR_USAGE, "the endpoint is not valid: write http://host[:port] or "
                                      "https://host[:port], without a user or password");
    int port = g_uri_get_port(uri) == (secure ? 443 : 80) ? -1 : g_uri_get_port(uri);
    g_autofree char *origin = g_uri_join(G_URI_FLAGS_NONE, NULL, NULL, host, port, "", NULL, NULL);
    address->scheme = g_strdup(scheme);
    address->authority = g_strdup(origin + strlen("//"));
    address->base_path = g_strdup(g_uri_get_path(uri));
    while (g_str_has_suffix(address->base_path, "/"))
        address->base_path[strlen(address->base_path) - 1] = '\0';
    return NULL;
}

static struct error *choose_addressing(const char *addressing, struct s3_address *address)
{
    g_autofree char *style = g_ascii_strdown(addressing, -1);
    if (!g_strv_contains((const char *[]){"auto", "path", "virtual", NULL}, style))
        return error_new(ERROR_USAGE, "addressing is path or virtual, not %.64s", addressing);
    /* A dot in the bucket's name would not match AWS's certificate. */
    bool suits = !address->authority && consists_of(address->bucket, LOWER_AND_DIGITS "-");
    address->virtual_host = g_str_equal(style, "virtual") || (g_str_equal(style, "auto") && suits);
    return NULL;
}

struct error *s3_address_parse(const struct store_config *config, const struct s3_profile *profile,
                               struct s3_address *address)
{
    *address = (struct s3_address){0};
    TRY(parse_url(config->url, address));
    const char *endpoint = config->endpoint ?: s3_variable("AWS_ENDPOINT_URL_S3");
    endpoint = endpoint ?: s3_variable("AWS_ENDPOINT_URL") ?: s3_profile_endpoint(profile);
    if (endpoint) {
        TRY(parse_endpoint(endpoint, address));
    } else {
        address->scheme = g_strdup("https");
        address->base_path = g_strdup("");
    }
    const char *region =
        config->region ?: s3_variable("AWS_REGION") ?: s3_variable("AWS_DEFAULT_REGION");
    region = region ?: s3_profile_get(profile, "region") ?: "us-east-1";
    if (!s3_region_parse(region, &address->region))
        return error_new(
            ERROR_USAGE,
            "%.64s is no region: correct region= or AWS_REGION to one such as eu-west-1", region);
    /* AWS knows its regions in lower case only; those of other servers may have capitals. */
    for (char *letter = address->region.name; *letter && !endpoint; letter++)
        *letter = g_ascii_tolower(*letter);
    const char *addressing = config->addressing ?: s3_profile_get(profile, "s3.addressing_style");
    return choose_addressing(addressing ?: "auto", address);
}

void s3_address_clear(struct s3_address *address)
{
    g_free(address->bucket);
    g_free(address->prefix);
    g_free(address->scheme);
    g_free(address->authority);
    g_free(address->base_path);
}

char *s3_host(const struct s3_address *address, const struct s3_region *region)
{
    const char *bucket = address->virtual_host ? address->bucket : "", *dot = *bucket ? "." : "";
    if (address->authority)
        return g_strconcat(bucket, dot, address->authority, NULL);
    return g_strconcat(bucket, dot, "s3.", region->name, ".amazonaws.com",
                       g_str_has_prefix(region->name, "cn-") ? ".cn" : "", NULL);
}

char *s3_path(const struct s3_address *address, const char *key)
{
    GString *path = g_string_new(address->base_path);
    if (!address->virtual_host)
        g_string_append(g_string_append_c(path, '/'), address->bucket);
    if (key || address->virtual_host)
        g_string_append_c(path, '/');
    if (key) {
        g_string_append_uri_escaped(path, address->prefix, "/", FALSE);
        g_string_append_uri_escaped(path, key, "/", FALSE);
    }
    return g_string_free(path, FALSE);
}

struct error *s3_check_key(const struct s3_address *address, const char *key)
{
    g_autofree char *path = g_strndup(key, strlen(key) - g_str_has_suffix(key, "/"));
    TRY(store_check_key(*path ? path : ".")); /* the root is no object */
    if (!g_utf8_validate(key, -1, NULL))
        return error_new(ERROR_BAD_ENCODING, "an S3 key must be UTF-8");
    if (strlen(address->prefix) + strlen(key) > S3_MAX_KEY)
        return error_new(ERROR_NAME_TOO_LONG, "an S3 key has at most %d bytes", S3_MAX_KEY);
    return NULL;
}
