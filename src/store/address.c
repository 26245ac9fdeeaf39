#include "store/address.h"

#include <arpa/inet.h>
#include <string.h>

#define TELNET_ESCAPE 0xff
#define NAME_LETTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-"

static const struct address_scheme schemes[] = {
    {"ftp", "ftp", 21, "ftpes"},       {"ftpes", "ftp", 21, NULL},      {"ftps", "ftps", 990, NULL},
    {"webdav", "http", 80, "webdavs"}, {"webdavs", "https", 443, NULL}, {"sftp", "ssh", -1, NULL},
};

bool address_can_send(const char *text)
{
    for (; *text; text++)
        if (g_ascii_iscntrl(*text) || (unsigned char)*text == TELNET_ESCAPE)
            return false;
    return true;
}

static struct error *malformed(const struct address *address, const char *part)
{
    return error_new(ERROR_USAGE,
                     "the %s in the address is not valid: write %s://user@host[:port]/path, "
                     "without a password and with %%25 for a percent sign",
                     part, address->scheme->name);
}

static bool is_for_ssh(const struct address *address)
{
    return g_str_equal(address->scheme->transport, "ssh");
}

static bool consists_of(const char *text, const char *letters)
{
    return *text && !text[strspn(text, letters)];
}

/* ssh must not take it for an option, nor the shell of a ProxyCommand for anything but a word. */
static bool is_plain(const char *name, const char *letters)
{
    return *name != '-' && consists_of(name, letters);
}

static struct error *parse_user(const char *start, const char *end, struct address *address)
{
    if (memchr(start, ':', end - start))
        return error_new(ERROR_USAGE, "%s",
                         is_for_ssh(address)
                             ? "the address holds a password, but " ADDRESS_USE_A_KEY
                             : "a password in the address would show in the process list: use "
                               "-o password_file=FILE, STAGEFS_PASSWORD or ~/.netrc");
    const char *user = address->user = g_uri_unescape_segment(start, end, NULL);
    if (!user || !*user || !address_can_send(user) ||
        (is_for_ssh(address) && !is_plain(user, NAME_LETTERS "@+\\")))
        return malformed(address, "user");
    return NULL;
}

static struct error *parse_server(const char *start, const char *end, struct address *address)
{
    g_autofree char *text = g_strdup_printf("any://%.*s", (int)(end - start), start);
    if (!consists_of(text, NAME_LETTERS ":/[]") ||
        !g_uri_split_network(text, G_URI_FLAGS_NONE, NULL, &address->host, &address->port, NULL) ||
        !consists_of(address->host, NAME_LETTERS ":") || address->port == 0 ||
        (is_for_ssh(address) && (end[-1] == ':' || !is_plain(address->host, NAME_LETTERS ":"))))
        return malformed(address, "host or port");
    int port = address->port == address->scheme->port ? -1 : address->port;
    address->origin = g_uri_join(G_URI_FLAGS_NONE, address->scheme->transport, NULL, address->host,
                                 port, "", NULL, NULL);
    return NULL;
}

static struct error *parse_path(const char *text, struct address *address)
{
    g_autofree char *decoded = g_uri_unescape_string(text, NULL);
    if (!decoded || (!is_for_ssh(address) && !address_can_send(decoded)))
        return malformed(address, "path");
    GString *path = g_string_new(*decoded == '/' ? "/" : "");
    size_t start = path->len;
    g_auto(GStrv) names = g_strsplit(decoded, "/", -1);
    /* Other programs for SFTP need "~/" to mean the login directory. */
    for (char **name = names + (is_for_ssh(address) && !g_strcmp0(*names, "~")); *name; name++)
        if (**name && strcmp(*name, ".") != 0)
            g_string_append_printf(path, "%s%s", path->len > start ? "/" : "", *name);
    address->path = g_string_free(path, FALSE);
    return NULL;
}

/* The default state directory is named after this, so no two places may get one spelling, and no
 * place a new one. It is never parsed again: that would drop a first name of "~" for SFTP. */
static char *spell(const struct address *address)
{
    g_autofree char *user = g_uri_escape_string(address->user ? address->user : "", NULL, TRUE);
    g_autofree char *path = g_uri_escape_string(address->path, "/ ", TRUE);
    return g_strconcat(address->scheme->name, "://", user, *user ? "@" : "",
                       strrchr(address->origin, '/') + 1, "/", path, NULL);
}

struct error *address_parse(const char *url, struct address *address)
{
    *address = (struct address){0};
    g_autofree char *scheme = g_uri_parse_scheme(url);
    for (size_t i = 0; scheme && i < G_N_ELEMENTS(schemes); i++)
        if (g_ascii_strcasecmp(scheme, schemes[i].name) == 0)
            address->scheme = &schemes[i];
    if (!address->scheme || !g_str_has_prefix(strchr(url, ':'), "://"))
        return error_new(ERROR_USAGE, "the address is not valid: write scheme://user@host/path");
    const char *start = strstr(url, "://") + strlen("://"), *end = strchrnul(start, '/');
    /* The last "@" counts: hosting providers hand out mail addresses as user names. */
    const char *at = memrchr(start, '@', end - start);
    if (at)
        TRY(parse_user(start, at, address));
    TRY(parse_server(at ? at + 1 : start, end, address));
    TRY(parse_path(*end ? end + 1 : end, address));
    address->name = spell(address);
    return NULL;
}

void address_clear(struct address *address)
{
    g_free(address->origin);
    g_free(address->host);
    g_free(address->user);
    g_free(address->password);
    g_free(address->path);
    g_free(address->name);
}

bool address_is_loopback(const char *host)
{
    struct in_addr four;
    struct in6_addr six;
    if (inet_pton(AF_INET, host, &four) == 1)
        return ntohl(four.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    if (inet_pton(AF_INET6, host, &six) == 1)
        return IN6_IS_ADDR_LOOPBACK(&six);
    /* libcurl answers for these names itself. */
    g_autofree char *name = g_ascii_strdown(host, -1);
    return g_str_equal(name, "localhost") || g_str_has_suffix(name, ".localhost");
}
