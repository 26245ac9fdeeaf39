/* Finds the password. libcurl's own .netrc reader stumbles over what Windows editors save. */
#include <string.h>

#include "base/io.h"
#include "base/log.h"
#include "store/address.h"

static char *read_quoted(const char **cursor)
{
    GString *word = g_string_new(NULL);
    const char *at = *cursor + 1;
    for (; *at && *at != '"'; at++) {
        at += at[0] == '\\' && at[1];
        g_string_append_c(word, *at);
    }
    *cursor = *at ? at + 1 : at;
    return g_string_free(word, FALSE);
}

static char *next_word(const char **cursor)
{
    const char *start = *cursor += strspn(*cursor, " \t\n");
    if (*start == '"')
        return read_quoted(cursor);
    *cursor += strcspn(start, " \t\n");
    return *start ? g_strndup(start, *cursor - start) : NULL;
}

/* Reads up to the next "machine" or "default", which it returns. */
static char *read_fields(const char **cursor, char **user, char **password)
{
    for (;;) {
        g_autofree char *word = next_word(cursor);
        if (!word || g_str_equal(word, "machine") || g_str_equal(word, "default"))
            return g_steal_pointer(&word);
        char **field = g_str_equal(word, "login")      ? user
                       : g_str_equal(word, "password") ? password
                                                       : NULL;
        if (field) {
            g_free(*field);
            *field = next_word(cursor);
        } else if (g_str_equal(word, "account")) {
            g_free(next_word(cursor));
        } else if (g_str_equal(word, "macdef")) {
            *cursor = strstr(*cursor, "\n\n") ?: "";
        } else if (*word == '#') {
            *cursor = strchrnul(*cursor, '\n');
        }
    }
}

bool address_netrc_login(const char *text, struct address *address)
{
    for (bool host_fits = false;;) {
        g_autofree char *user = NULL, *password = NULL;
        g_autofree char *next = read_fields(&text, &user, &password);
        bool user_fits = address->user ? !user || g_str_equal(user, address->user) : user != NULL;
        if (host_fits && user_fits && password) {
            if (!address->user)
                address->user = g_steal_pointer(&user);
            address->password = g_steal_pointer(&password);
            return true;
        }
        if (!next)
            return false;
        g_autofree char *host = g_str_equal(next, "machine") ? next_word(&text) : NULL;
        host_fits = !host || g_ascii_strcasecmp(host, address->host) == 0;
    }
}

char *address_netrc_path(void)
{
    return g_build_filename(g_getenv("HOME") ?: g_get_home_dir(), ".netrc", NULL);
}

static struct error *from_netrc(struct address *address)
{
    g_autofree char *path = address_netrc_path();
    g_autofree char *text = NULL;
    TRY(error_ignore(io_read_typed(path, &text), ERROR_ABSENT));
    address_netrc_login(text ?: "", address);
    return NULL;
}

static struct error *from_file(const char *path, char *_Atomic *password)
{
    g_autofree char *text = NULL;
    TRY(error_wrap(error_recode(io_read_typed(path, &text), ERROR_USAGE), "password_file"));
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line && !*password; line++)
        if ((*line)[strspn(*line, " \t")])
            *password = g_strdup(*line);
    return *password ? NULL : error_new(ERROR_USAGE, "password_file: %s is empty", path);
}

static struct error *look_up(struct address *address, const char *password_file)
{
    const char *variable = g_getenv("STAGEFS_PASSWORD");
    if (password_file && !address->user)
        return error_new(ERROR_USAGE, "password_file needs a user: %s://user@host/path",
                         address->scheme->name);
    if (password_file)
        return from_file(password_file, &address->password);
    if (!variable || !*variable || !address->user)
        return from_netrc(address);
    address->password = g_strdup(variable);
    return NULL;
}

static struct error *find_password(struct address *address, const char *password_file)
{
    TRY(look_up(address, password_file));
    if (!address->user)
        return NULL;
    if (!address->password)
        return error_new(ERROR_USAGE,
                         "no password for %s: use -o password_file=FILE, STAGEFS_PASSWORD or "
                         "~/.netrc",
                         address->name);
    if (strpbrk(address->password, "\r\n") || !address_can_send(address->user))
        return error_new(ERROR_USAGE, "the user or password holds a control character");
    return NULL;
}

static bool is_ftp(const struct address *address)
{
    return g_str_has_prefix(address->scheme->name, "ftp");
}

static bool is_anonymous(const struct address *address)
{
    const char *user = is_ftp(address) ? address->user : NULL;
    return user && (!g_ascii_strcasecmp(user, "anonymous") || !g_ascii_strcasecmp(user, "ftp"));
}

struct error *address_with_password(const struct store_config *config, struct address *address)
{
    TRY(address_parse(config->url, address));
    if (config->tls_off && address_is_encrypted(address))
        return error_new(ERROR_USAGE, "%s:// always uses TLS: drop tls=off, or change the scheme",
                         address->scheme->name);
    /* A password that was meant for other servers is not given away in an anonymous login. */
    if (config->password_file || !is_anonymous(address))
        TRY(find_password(address, config->password_file));
    if (is_ftp(address) && !address->password) {
        address->user = address->user ?: g_strdup("anonymous");
        address->password = g_strdup("stagefs@");
    }
    return NULL;
}

void address_warn_of_clear_text(const struct address *address)
{
    if (!address_is_loopback(address->host) && !is_anonymous(address))
        log_say(LOG_WARNING,
                "the password for %s crosses the network in clear text: switch TLS on at the "
                "server, and use %s://",
                address->name, address->scheme->safer);
}
