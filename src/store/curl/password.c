/* Finds the password. libcurl's own .netrc reader stumbles over what Windows editors save. */
#include <string.h>

#include "base/io.h"
#include "base/log.h"
#include "store/curl/remote.h"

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

static const char *skip_to(const char *text, const char *end)
{
    const char *found = strstr(text, end);
    return found ? found : text + strlen(text);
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
            *cursor = skip_to(*cursor, "\n\n");
        } else if (*word == '#') {
            *cursor = skip_to(*cursor, "\n");
        }
    }
}

bool remote_netrc_login(const char *text, struct remote *remote)
{
    for (bool host_fits = false;;) {
        g_autofree char *user = NULL, *password = NULL;
        g_autofree char *next = read_fields(&text, &user, &password);
        bool user_fits = remote->user ? !user || g_str_equal(user, remote->user) : user != NULL;
        if (host_fits && user_fits && password) {
            if (!remote->user)
                remote->user = g_steal_pointer(&user);
            remote->password = g_steal_pointer(&password);
            return true;
        }
        if (!next)
            return false;
        g_autofree char *host = g_str_equal(next, "machine") ? next_word(&text) : NULL;
        host_fits = !host || g_ascii_strcasecmp(host, remote->host) == 0;
    }
}

static struct error *from_netrc(struct remote *remote)
{
    const char *home = g_getenv("HOME");
    g_autofree char *path = g_build_filename(home ? home : g_get_home_dir(), ".netrc", NULL);
    g_autofree char *text = NULL;
    TRY(error_ignore(io_read_typed(path, &text), ERROR_ABSENT));
    if (text)
        remote_netrc_login(text, remote);
    return NULL;
}

static struct error *from_file(const char *path, char **password)
{
    g_autofree char *text = NULL;
    TRY(error_wrap(error_recode(io_read_typed(path, &text), ERROR_USAGE), "password_file"));
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line && !*password; line++)
        if ((*line)[strspn(*line, " \t")])
            *password = g_strdup(*line);
    return *password ? NULL : error_new(ERROR_USAGE, "password_file: %s is empty", path);
}

static struct error *look_up(struct remote *remote, const char *password_file)
{
    const char *variable = g_getenv("STAGEFS_PASSWORD");
    if (password_file && !remote->user)
        return error_new(ERROR_USAGE, "password_file needs a user: %s://user@host/path",
                         remote->scheme->name);
    if (password_file)
        return from_file(password_file, &remote->password);
    if (!variable || !*variable || !remote->user)
        return from_netrc(remote);
    remote->password = g_strdup(variable);
    return NULL;
}

struct error *remote_find_password(struct remote *remote, const char *password_file)
{
    TRY(look_up(remote, password_file));
    if (!remote->user)
        return NULL;
    if (!remote->password)
        return error_new(ERROR_USAGE,
                         "no password for %s: use -o password_file=FILE, STAGEFS_PASSWORD or "
                         "~/.netrc",
                         remote->name);
    if (strpbrk(remote->password, "\r\n") || !remote_can_send(remote->user))
        return error_new(ERROR_USAGE, "the user or password holds a control character");
    return NULL;
}

void remote_warn_of_clear_text(const struct remote *remote)
{
    if (!remote_is_loopback(remote))
        log_say(LOG_WARNING,
                "the password for %s crosses the network in clear text: switch TLS on at the "
                "server, and use %s://",
                remote->name, remote->scheme->safer);
}
