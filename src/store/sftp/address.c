#include "store/sftp/address.h"

#include <string.h>

#define SCHEME "sftp://"
#define NAME_LETTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-"
#define USE_A_KEY "SFTP logs in with ssh's keys or agent: install one with ssh-copy-id"

/* They follow the user's own, and ssh takes the first value that it gets for an option. */
static const char *const ssh_options[] = {
    "-oBatchMode=yes", /* nobody is there to answer, and an unknown host key is refused */
    "-oServerAliveInterval=15", "-oControlMaster=no", "-oClearAllForwardings=yes",
    "-oForwardAgent=no",        "-oForwardX11=no",    "-oPermitLocalCommand=no",
    "-oRemoteCommand=none",     "-oRequestTTY=no",    NULL};

struct login {
    char *user, *host;
    int port; /* -1 leaves it to ssh's configuration */
};

static void login_clear(struct login *login)
{
    g_free(login->user);
    g_free(login->host);
}

static struct error *malformed(const char *part)
{
    return error_new(ERROR_USAGE,
                     "the %s in the SFTP address is not valid: write "
                     "sftp://[user@]host[:port]/path, with %%25 for a percent sign",
                     part);
}

/* ssh must not take it for an option, nor the shell of a ProxyCommand for anything but a word. */
static bool is_plain(const char *name, const char *letters)
{
    return name && *name && *name != '-' && !name[strspn(name, letters)];
}

static struct error *parse_login(const char *start, const char *end, struct login *login)
{
    const char *at = memrchr(start, '@', end - start);
    if (at && memchr(start, ':', at - start))
        return error_new(ERROR_USAGE, "the address holds a password, but " USE_A_KEY);
    if (at && !is_plain(login->user = g_uri_unescape_segment(start, at, NULL), NAME_LETTERS "@+\\"))
        return malformed("user");
    start = at ? at + 1 : start;
    g_autofree char *text = g_strdup_printf(SCHEME "%.*s", (int)(end - start), start);
    if (!is_plain(text, NAME_LETTERS ":/[]") || g_str_has_suffix(text, ":") ||
        !g_uri_split_network(text, G_URI_FLAGS_NONE, NULL, &login->host, &login->port, NULL) ||
        !is_plain(login->host, NAME_LETTERS ":") || login->port == 0)
        return malformed("host or port");
    return NULL;
}

static struct error *parse_path(const char *text, char **result)
{
    g_autofree char *decoded = g_uri_unescape_string(text, NULL);
    if (!decoded)
        return malformed("path");
    g_auto(GStrv) names = g_strsplit(decoded, "/", -1);
    GString *path = g_string_new(NULL);
    /* Other programs need "~/" to mean the login directory. */
    for (char **name = names + (g_strcmp0(*names, "~") == 0); *name; name++)
        if (**name && !g_str_equal(*name, "."))
            g_string_append_printf(path, "%s%s", path->len || *decoded == '/' ? "/" : "", *name);
    *result =
        g_string_free(path->len ? path : g_string_assign(path, *decoded == '/' ? "/" : "."), FALSE);
    return NULL;
}

static char *spell(const struct login *login, const char *path)
{
    g_autofree char *user = login->user ? g_uri_escape_string(login->user, NULL, TRUE) : NULL;
    g_autofree char *escaped = g_uri_escape_string(g_str_equal(path, ".") ? "" : path, "/ ", TRUE);
    g_autofree char *origin =
        g_uri_join(G_URI_FLAGS_ENCODED, "sftp", user, login->host, login->port, "", NULL, NULL);
    return g_strconcat(origin, "/", escaped, NULL);
}

static struct error *build_command(const char *ssh_command, const struct login *login,
                                   char ***command)
{
    g_auto(GStrv) words = NULL;
    if (!g_shell_parse_argv(ssh_command ?: "ssh", NULL, &words, NULL))
        return error_new(ERROR_USAGE,
                         "ssh_command is empty or has an open quote: write it as in a shell, "
                         "such as ssh -i /path/to/key");
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_autofree char *port = g_strdup_printf("%d", login->port);
    g_strv_builder_addv(builder, (const char **)words);
    g_strv_builder_addv(builder, (const char **)ssh_options);
    if (login->user)
        g_strv_builder_add_many(builder, "-l", login->user, NULL);
    if (login->port > 0)
        g_strv_builder_add_many(builder, "-p", port, NULL);
    g_strv_builder_add_many(builder, "-s", "--", login->host, "sftp", NULL);
    *command = g_strv_builder_end(builder);
    return NULL;
}

struct error *sftp_address_parse(const struct store_config *config, struct sftp_address *address)
{
    *address = (struct sftp_address){0};
    if (g_ascii_strncasecmp(config->url, SCHEME, strlen(SCHEME)) != 0)
        return malformed("scheme");
    if (config->password_file)
        return error_new(ERROR_USAGE, "password_file is set, but " USE_A_KEY);
    const char *start = config->url + strlen(SCHEME), *end = strchrnul(start, '/');
    __attribute__((cleanup(login_clear))) struct login login = {0};
    TRY(parse_login(start, end, &login));
    TRY(parse_path(*end ? end + 1 : end, &address->path));
    address->name = spell(&login, address->path);
    return build_command(config->ssh_command, &login, &address->command);
}

void sftp_address_clear(struct sftp_address *address)
{
    g_free(address->path);
    g_free(address->name);
    g_strfreev(address->command);
    *address = (struct sftp_address){0};
}

char *sftp_path(const struct sftp_address *address, const char *key)
{
    bool needs_slash = *key && !g_str_has_suffix(address->path, "/");
    return g_strconcat(address->path, needs_slash ? "/" : "", key, NULL);
}
