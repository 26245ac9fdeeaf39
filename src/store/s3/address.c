#include "store/s3/address.h"

#include <string.h>

#include "base/path.h"
#include "store/back_end.h"

#define LOWER_AND_DIGITS G_CSET_a_2_z G_CSET_DIGITS

bool s3_region_parse(const char *text, struct s3_region *region)
{
    if (!text || strlen(text) >= sizeof region->name ||
        !location_consists_of(text, LOWER_AND_DIGITS G_CSET_A_2_Z "-_"))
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
    if (!location_consists_of(address->bucket, LOWER_AND_DIGITS G_CSET_A_2_Z ".-_") ||
        !path_name_is_safe(address->bucket))
        return error_new(ERROR_USAGE,
                         "the S3 address names no bucket: write s3://bucket[/prefix], with the "
                         "server in -o endpoint=URL and the keys in the AWS_* variables");
    return location_parse_prefix(end, &address->prefix);
}

static struct error *parse_endpoint(const char *url, struct s3_address *address)
{
    struct endpoint endpoint;
    TRY(endpoint_parse(url, &endpoint));
    address->scheme = g_steal_pointer(&endpoint.scheme);
    address->authority = g_steal_pointer(&endpoint.authority);
    address->base_path = g_steal_pointer(&endpoint.path);
    endpoint_clear(&endpoint);
    return NULL;
}

static struct error *choose_addressing(const char *addressing, struct s3_address *address)
{
    g_autofree char *style = g_ascii_strdown(addressing, -1);
    if (!g_strv_contains((const char *[]){"auto", "path", "virtual", NULL}, style))
        return error_new(ERROR_USAGE, "addressing is path or virtual, not %.64s", addressing);
    /* A dot in the bucket's name would not match AWS's certificate. */
    bool suits = !address->authority && location_consists_of(address->bucket, LOWER_AND_DIGITS "-");
    address->virtual_host = g_str_equal(style, "virtual") || (g_str_equal(style, "auto") && suits);
    return NULL;
}

struct error *s3_address_parse(const struct store_config *config, const struct s3_profile *profile,
                               struct s3_address *address)
{
    *address = (struct s3_address){0};
    TRY(parse_url(config->url, address));
    const char *endpoint = config->endpoint ?: location_variable("AWS_ENDPOINT_URL_S3");
    endpoint = endpoint ?: location_variable("AWS_ENDPOINT_URL") ?: s3_profile_endpoint(profile);
    if (endpoint) {
        TRY(parse_endpoint(endpoint, address));
    } else {
        address->scheme = g_strdup("https");
        address->base_path = g_strdup("");
    }
    const char *region =
        config->region ?: location_variable("AWS_REGION") ?: location_variable("AWS_DEFAULT_REGION");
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
    TRY(location_check_key(key));
    if (strlen(address->prefix) + strlen(key) > S3_MAX_KEY)
        return error_new(ERROR_NAME_TOO_LONG, "an S3 key has at most %d bytes", S3_MAX_KEY);
    return NULL;
}
