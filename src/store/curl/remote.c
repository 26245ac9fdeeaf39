#include "store/curl/remote.h"

#include <arpa/inet.h>
#include <string.h>

#define TELNET_ESCAPE 0xff

bool remote_can_send(const char *text)
{
    for (; *text; text++)
        if (g_ascii_iscntrl(*text) || (unsigned char)*text == TELNET_ESCAPE)
            return false;
    return true;
}

static struct error *malformed(const struct remote *remote, const char *part)
{
    return error_new(ERROR_USAGE,
                     "the %s in the address is not valid: write %s://user@host[:port]/path, "
                     "without a password and with %%25 for a percent sign",
                     part, remote->scheme->name);
}

static struct error *parse_user(const char *start, const char *end, struct remote *remote)
{
    if (memchr(start, ':', end - start))
        return error_new(ERROR_USAGE,
                         "a password in the address would show in the process list: use "
                         "-o password_file=FILE, STAGEFS_PASSWORD or ~/.netrc");
    remote->user = g_uri_unescape_segment(start, end, NULL);
    return remote->user && *remote->user && remote_can_send(remote->user)
               ? NULL
               : malformed(remote, "user");
}

static struct error *parse_server(const char *start, const char *end, struct remote *remote)
{
    g_autofree char *text = g_strdup_printf("any://%.*s", (int)(end - start), start);
    int port;
    if (text[strspn(text, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS ".-_:/[]")] ||
        !g_uri_split_network(text, G_URI_FLAGS_NONE, NULL, &remote->host, &port, NULL) ||
        !*remote->host || strpbrk(remote->host, "[]") || port == 0)
        return malformed(remote, "host or port");
    remote->origin = g_uri_join(G_URI_FLAGS_NONE, remote->scheme->transport, NULL, remote->host,
                                port == remote->scheme->port ? -1 : port, "", NULL, NULL);
    return NULL;
}

static struct error *parse_path(const char *text, struct remote *remote)
{
    g_autofree char *decoded = g_uri_unescape_string(text, NULL);
    if (!decoded || !remote_can_send(decoded))
        return malformed(remote, "path");
    GString *path = g_string_new(*decoded == '/' ? "/" : "");
    size_t start = path->len;
    g_auto(GStrv) names = g_strsplit(decoded, "/", -1);
    for (char **name = names; *name; name++)
        if (**name && strcmp(*name, ".") != 0)
            g_string_append_printf(path, "%s%s", path->len > start ? "/" : "", *name);
    remote->path = g_string_free(path, FALSE);
    return NULL;
}

static char *spell(const struct remote *remote)
{
    g_autofree char *user = g_uri_escape_string(remote->user ? remote->user : "", NULL, TRUE);
    g_autofree char *path = g_uri_escape_string(remote->path, "/ ", TRUE);
    return g_strconcat(remote->scheme->name, "://", user, *user ? "@" : "",
                       strrchr(remote->origin, '/') + 1, "/", path, NULL);
}

static bool has_scheme(const char *url, const char *name)
{
    size_t length = strlen(name);
    return g_ascii_strncasecmp(url, name, length) == 0 && g_str_has_prefix(url + length, "://");
}

struct error *remote_parse(const char *url, const struct remote_scheme *schemes,
                           struct remote *remote)
{
    *remote = (struct remote){.scheme = schemes};
    while (schemes->name && !has_scheme(url, schemes->name))
        schemes++;
    if (!schemes->name)
        return malformed(remote, "scheme");
    remote->scheme = schemes;
    const char *start = strstr(url, "://") + strlen("://"), *end = strchrnul(start, '/');
    /* The last "@" counts: hosting providers hand out mail addresses as user names. */
    const char *at = memrchr(start, '@', end - start);
    if (at)
        TRY(parse_user(start, at, remote));
    TRY(parse_server(at ? at + 1 : start, end, remote));
    TRY(parse_path(*end ? end + 1 : end, remote));
    remote->name = spell(remote);
    return NULL;
}

void remote_clear(struct remote *remote)
{
    g_free(remote->origin);
    g_free(remote->host);
    g_free(remote->user);
    g_free(remote->password);
    g_free(remote->path);
    g_free(remote->name);
    *remote = (struct remote){0};
}

bool remote_is_loopback(const struct remote *remote)
{
    struct in_addr four;
    struct in6_addr six;
    if (inet_pton(AF_INET, remote->host, &four) == 1)
        return ntohl(four.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    if (inet_pton(AF_INET6, remote->host, &six) == 1)
        return IN6_IS_ADDR_LOOPBACK(&six);
    /* libcurl answers for these names itself. */
    g_autofree char *name = g_ascii_strdown(remote->host, -1);
    return g_str_equal(name, "localhost") || g_str_has_suffix(name, ".localhost");
}

struct error *remote_check_tls_off(const struct remote *remote, bool tls_off)
{
    if (!tls_off || !remote_is_encrypted(remote))
        return NULL;
    return error_new(ERROR_USAGE, "%s:// always uses TLS: drop tls=off, or change the scheme",
                     remote->scheme->name);
}
