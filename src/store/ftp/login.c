/* Finds the password. libcurl's own .netrc reader stumbles over what Windows editors save. */
#include <errno.h>
#include <string.h>

#include "base/io.h"
#include "store/ftp/address.h"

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

bool ftp_netrc_login(const char *text, struct ftp_address *address)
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

static struct error *from_netrc(struct ftp_address *address)
{
    const char *home = g_getenv("HOME");
    g_autofree char *path = g_build_filename(home ? home : g_get_home_dir(), ".netrc", NULL);
    g_autofree char *text = NULL;
    TRY(error_ignore(io_read_typed(path, &text), ERROR_ABSENT));
    if (text)
        ftp_netrc_login(text, address);
    return NULL;
}

static struct error *from_file(const char *path, char **password)
{
    g_autofree char *text = NULL;
    struct error *error = io_read_typed(path, &text);
    if (error) {
        error->kind = ERROR_USAGE;
        return error_wrap(error, "password_file");
    }
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line && !*password; line++)
        if ((*line)[strspn(*line, " \t")])
            *password = g_strdup(*line);
    return *password ? NULL : error_new(ERROR_USAGE, EINVAL, "password_file: %s is empty", path);
}

static bool is_anonymous(const char *user)
{
    return user && (!g_ascii_strcasecmp(user, "anonymous") || !g_ascii_strcasecmp(user, "ftp"));
}

struct error *ftp_find_login(struct ftp_address *address, const char *password_file)
{
    const char *variable = g_getenv("STAGEFS_PASSWORD");
    if (password_file && !address->user)
        return error_new(ERROR_USAGE, EINVAL, "password_file needs a user: ftp://user@host/path");
    if (password_file)
        TRY(from_file(password_file, &address->password));
    else if (variable && *variable && address->user && !is_anonymous(address->user))
        address->password = g_strdup(variable);
    else if (!is_anonymous(address->user))
        TRY(from_netrc(address));

    if (!address->user)
        address->user = g_strdup("anonymous");
    if (!address->password && is_anonymous(address->user))
        address->password = g_strdup("stagefs@");
    if (!address->password)
        return error_new(ERROR_USAGE, EINVAL,
                         "no password for %s: use -o password_file=FILE, STAGEFS_PASSWORD or "
                         "~/.netrc",
                         address->name);
    if (strpbrk(address->password, "\r\n") || !ftp_can_send(address->user))
        return error_new(ERROR_USAGE, EINVAL, "the user or password holds a control character");
    return NULL;
}
