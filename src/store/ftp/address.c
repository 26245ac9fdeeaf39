#include "store/ftp/address.h"

#include <errno.h>
#include <string.h>

#define DEFAULT_PORT 21
#define TELNET_ESCAPE 0xff

bool ftp_can_send(const char *text)
{
    for (; *text; text++)
        if (g_ascii_iscntrl(*text) || (unsigned char)*text == TELNET_ESCAPE)
            return false;
    return true;
}

static struct error *malformed(const char *part)
{
    return error_new(ERROR_USAGE, EINVAL,
                     "the %s in the FTP address is not valid: write ftp://user@host[:port]/path, "
                     "without a password and with %%25 for a percent sign",
                     part);
}

static struct error *parse_user(const char *start, const char *end, struct ftp_address *address)
{
    if (memchr(start, ':', end - start))
        return error_new(ERROR_USAGE, EINVAL,
                         "a password in the address would show in the process list: use "
                         "-o password_file=FILE, STAGEFS_PASSWORD or ~/.netrc");
    address->user = g_uri_unescape_segment(start, end, NULL);
    return address->user && *address->user && ftp_can_send(address->user) ? NULL
                                                                          : malformed("user");
}

static struct error *parse_server(const char *start, const char *end, struct ftp_address *address)
{
    g_autofree char *text = g_strdup_printf("ftp://%.*s", (int)(end - start), start);
    int port;
    if (text[strspn(text, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS ".-_:/[]")] ||
        !g_uri_split_network(text, G_URI_FLAGS_NONE, NULL, &address->host, &port, NULL) ||
        !*address->host || strpbrk(address->host, "[]") || port == 0)
        return malformed("host or port");
    address->origin = g_uri_join(G_URI_FLAGS_NONE, "ftp", NULL, address->host,
                                 port == DEFAULT_PORT ? -1 : port, "", NULL, NULL);
    return NULL;
}

static struct error *parse_path(const char *text, struct ftp_address *address)
{
    g_autofree char *decoded = g_uri_unescape_string(text, NULL);
    if (!decoded || !ftp_can_send(decoded))
        return malformed("path");
    GString *path = g_string_new(*decoded == '/' ? "/" : "");
    size_t start = path->len;
    g_auto(GStrv) names = g_strsplit(decoded, "/", -1);
    for (char **name = names; *name; name++)
        if (**name && strcmp(*name, ".") != 0)
            g_string_append_printf(path, "%s%s", path->len > start ? "/" : "", *name);
    address->path = g_string_free(path, FALSE);
    return NULL;
}

static char *spell(const struct ftp_address *address)
{
    g_autofree char *user = g_uri_escape_string(address->user ? address->user : "", NULL, TRUE);
    g_autofree char *path = g_uri_escape_string(address->path, "/ ", TRUE);
    return g_strconcat("ftp://", user, *user ? "@" : "", address->origin + strlen("ftp://"), "/",
                       path, NULL);
}

struct error *ftp_address_parse(const char *url, struct ftp_address *address)
{
    *address = (struct ftp_address){0};
    if (g_ascii_strncasecmp(url, "ftp://", strlen("ftp://")) != 0)
        return malformed("scheme");
    const char *start = url + strlen("ftp://"), *end = strchrnul(start, '/');
    /* The last "@" counts: hosting providers hand out mail addresses as user names. */
    const char *at = memrchr(start, '@', end - start);
    if (at)
        TRY(parse_user(start, at, address));
    TRY(parse_server(at ? at + 1 : start, end, address));
    TRY(parse_path(*end ? end + 1 : end, address));
    address->name = spell(address);
    return NULL;
}

void ftp_address_clear(struct ftp_address *address)
{
    g_free(address->origin);
    g_free(address->host);
    g_free(address->user);
    g_free(address->password);
    g_free(address->path);
    g_free(address->name);
    *address = (struct ftp_address){0};
}
