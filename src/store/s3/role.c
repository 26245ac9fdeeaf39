#include "store/s3/role.h"

#include <string.h>

#include "base/clock.h"
#include "store/curl/http.h"
#include "store/s3/address.h"

#define INSTANCE_SERVICE "http://169.254.169.254"
#define ECS_HOST "169.254.170.2"
#define ROLES_PATH "/latest/meta-data/iam/security-credentials/"
#define PATIENCE (5 * SECOND)

/* Where a container's token and keys may travel in clear text: this machine, ECS and EKS. */
static bool is_local(const char *host)
{
    static const char *const hosts[] = {ECS_HOST, "169.254.170.23", "fd00:ec2::23", NULL};
    return g_strv_contains(hosts, host) || address_is_loopback(host);
}

static struct error *check_url(const char *variable, const char *url, bool must_be_private)
{
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_ENCODED, NULL);
    const char *scheme = uri ? g_uri_get_scheme(uri) : "", *host = uri ? g_uri_get_host(uri) : NULL;
    bool secure = g_str_equal(scheme, "https");
    if (!host || !*host || g_uri_get_userinfo(uri) || (!secure && !g_str_equal(scheme, "http")))
        return error_new(ERROR_USAGE, "%s is no http:// or https:// address", variable);
    if (must_be_private && !secure && !is_local(host))
        return error_new(ERROR_USAGE,
                         "%s would fetch keys from another machine in clear text: use https://",
                         variable);
    return NULL;
}

static struct error *find_container(struct s3_role *role)
{
    const char *relative = location_variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    const char *full = location_variable("AWS_CONTAINER_CREDENTIALS_FULL_URI");
    const char *token_path = location_variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    if (!relative && !full)
        return error_new(ERROR_USAGE,
                         "role=container needs AWS_CONTAINER_CREDENTIALS_RELATIVE_URI or "
                         "AWS_CONTAINER_CREDENTIALS_FULL_URI: give the container a role");
    role->url = relative ? g_strconcat("http://" ECS_HOST "/", relative + (*relative == '/'), NULL)
                         : g_strdup(full);
    role->token_path = token_path ? g_canonicalize_filename(token_path, NULL) : NULL;
    return check_url(relative ? "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"
                              : "AWS_CONTAINER_CREDENTIALS_FULL_URI",
                     role->url, true);
}

static struct error *find_instance(struct s3_role *role)
{
    if (g_ascii_strcasecmp(location_variable("AWS_EC2_METADATA_DISABLED") ?: "", "true") == 0)
        return error_new(ERROR_USAGE,
                         "role=instance is switched off by AWS_EC2_METADATA_DISABLED: unset that");
    role->of_instance = true;
    role->url =
        g_strdup(location_variable("AWS_EC2_METADATA_SERVICE_ENDPOINT") ?: INSTANCE_SERVICE);
    if (g_str_has_suffix(role->url, "/"))
        role->url[strlen(role->url) - 1] = '\0';
    return check_url("AWS_EC2_METADATA_SERVICE_ENDPOINT", role->url, false);
}

struct error *s3_role_find(const char *kind, struct s3_role *role)
{
    *role = (struct s3_role){0};
    if (g_ascii_strcasecmp(kind, "container") == 0)
        return find_container(role);
    if (g_ascii_strcasecmp(kind, "instance") == 0)
        return find_instance(role);
    return error_new(ERROR_USAGE, "role=%.64s is not valid: expected container or instance", kind);
}

void s3_role_clear(struct s3_role *role)
{
    g_free(role->url);
    g_free(role->token_path);
}

static struct error *status_error(int status, const char *url)
{
    if (status == 200)
        return NULL;
    bool passing = status == 429 || status / 100 == 5;
    g_autofree char *shown = g_strndup(url, strcspn(url, "?"));
    return error_new(passing ? ERROR_BUSY : ERROR_DENIED, "HTTP status %d from %s%s", status, shown,
                     passing ? "" : ": check that a role is attached");
}

/* A proxy would see the keys. */
static struct error *ask(struct link_pool *links, const char *method, const char *url,
                         const char *header, const char *value, GString *body)
{
    g_autoptr(GPtrArray) headers = g_ptr_array_new_with_free_func(g_free);
    if (value)
        g_ptr_array_add(headers, g_strconcat(header, ": ", value, NULL));
    struct http_request request = {.method = method,
                                   .url = url,
                                   .headers = headers,
                                   .body = g_str_equal(method, "PUT") ? &http_empty_body : NULL,
                                   .body_limit = S3_MAX_CREDENTIALS_TEXT,
                                   .patience = PATIENCE,
                                   .is_direct = true};
    AUTO_HTTP_REPLY reply = {0};
    TRY(http_perform(links, &request, &reply));
    g_string_append_len(g_string_truncate(body, 0), reply.body->str, (gssize)reply.body->len);
    return status_error(reply.status, url);
}

static struct error *ask_container(const struct s3_role *role, struct link_pool *links,
                                   GString *body)
{
    g_autofree char *text = NULL, *token = NULL;
    if (role->token_path)
        TRY(io_read_typed(role->token_path, &text));
    TRY(s3_header_value("the container's token",
                        text ?: location_variable("AWS_CONTAINER_AUTHORIZATION_TOKEN"), &token));
    return ask(links, "GET", role->url, "Authorization", token, body);
}

/* Version 2 of the service, which every instance has: first a token, then the role's name. */
static struct error *ask_instance(const struct s3_role *role, struct link_pool *links,
                                  GString *body)
{
    g_autofree char *token_url = g_strconcat(role->url, "/latest/api/token", NULL), *token = NULL;
    TRY(ask(links, "PUT", token_url, "X-aws-ec2-metadata-token-ttl-seconds", "60", body));
    TRY(s3_header_value("the service's token", body->str, &token));
    g_autoptr(GString) url = g_string_append(g_string_new(role->url), ROLES_PATH);
    TRY(ask(links, "GET", url->str, "X-aws-ec2-metadata-token", token, body));
    g_string_truncate(body, strcspn(body->str, "\r\n"));
    g_string_append_uri_escaped(url, body->str, "+=,@", FALSE);
    return ask(links, "GET", url->str, "X-aws-ec2-metadata-token", token, body);
}

struct error *s3_role_fetch(const struct s3_role *role, struct link_pool *links,
                            struct s3_credentials *credentials)
{
    g_autoptr(GString) body = g_string_new(NULL);
    TRY(role->of_instance ? ask_instance(role, links, body) : ask_container(role, links, body));
    return s3_credentials_from_json(body->str, body->len, credentials);
}
