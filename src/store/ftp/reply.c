#include "store/ftp/reply.h"

#include <string.h>

#include "store/back_end.h"

void ftp_reply_add_line(struct ftp_reply *reply, const char *line, size_t size)
{
    if (reply->code)
        g_string_truncate(reply->text, 0);
    size = strnlen(line, size);
    while (size && (line[size - 1] == '\n' || line[size - 1] == '\r'))
        size--;
    g_string_append_c(g_string_append_len(reply->text, line, (gssize)size), '\n');
    const char *copy = reply->text->str + reply->text->len - size - 1;
    bool is_last = strspn(copy, "0123456789") == 3 && copy[3] == ' ';
    reply->code = is_last ? (int)g_ascii_strtoull(copy, NULL, 10) : 0;
}

const char *ftp_reply_line_text(const char *line)
{
    if (strspn(line, G_CSET_DIGITS) == 3 && (line[3] == '-' || line[3] == ' '))
        line += 4;
    return line + strspn(line, " ");
}

bool ftp_reply_says(const struct ftp_reply *reply, const char *phrase, const char *path)
{
    return strcasestr(reply->text->str, phrase) && !strcasestr(path, phrase);
}

static bool says_any(const struct ftp_reply *reply, const char *const *phrases, const char *path)
{
    for (; *phrases; phrases++)
        if (ftp_reply_says(reply, *phrases, path))
            return true;
    return false;
}

bool ftp_reply_says_missing(const struct ftp_reply *reply, const char *path)
{
    static const char *const phrases[] = {": no such file or directory", "system cannot find the",
                                          "file does not exist", NULL};
    return reply->code == 550 && says_any(reply, phrases, path);
}

bool ftp_reply_says_none_found(const struct ftp_reply *reply, const char *path)
{
    static const char *const phrases[] = {"no files",  "no such",     "not found",
                                          "not exist", "cannot find", "no match",
                                          "is empty",  "empty dir",   NULL};
    return reply->code >= 450 && says_any(reply, phrases, path) &&
           !ftp_reply_says_denied(reply, path);
}

bool ftp_reply_says_denied(const struct ftp_reply *reply, const char *path)
{
    static const char *const phrases[] = {
        "permission denied", "access denied",        "access is denied", "not permitted",
        "not allowed",       "prohibited file name", "read-only file",   NULL};
    return says_any(reply, phrases, path);
}

bool ftp_reply_is_unknown_command(const struct ftp_reply *reply)
{
    return reply->code == 500 || reply->code == 502;
}

bool ftp_reply_blames_login(const struct ftp_reply *reply)
{
    static const char *const phrases[] = {"incorrect",  "password",     "authentication fail",
                                          "login fail", "failed login", "login attempts",
                                          NULL};
    return reply->code == 430 || says_any(reply, phrases, "");
}

bool ftp_reply_says_crowded(const struct ftp_reply *reply)
{
    static const char *const phrases[] = {"too many", "maximum", "limit", NULL};
    return !ftp_reply_blames_login(reply) &&
           (reply->code == 421 || (reply->code == 530 && says_any(reply, phrases, "")));
}

bool ftp_reply_says_encrypt(const struct ftp_reply *reply)
{
    static const char *const phrases[] = {"encryption", "tls", "ssl", "cleartext", NULL};
    return says_any(reply, phrases, "");
}

static bool says_full(const struct ftp_reply *reply, const char *path)
{
    /* The last two are all that Pure-FTPd and vsftpd say about a full disk. */
    static const char *const phrases[] = {"quota exceeded",
                                          "over quota",
                                          "quota reached",
                                          "exceed quota",
                                          "no space left",
                                          "disk full",
                                          "not enough space",
                                          "insufficient storage",
                                          "error during write to file",
                                          "failure writing to local file",
                                          NULL};
    return reply->code == 452 || reply->code == 552 || says_any(reply, phrases, path);
}

struct error *ftp_reply_error(const struct ftp_reply *reply, const char *path)
{
    g_autofree char *words = store_quote(reply->text->str);
    if (says_full(reply, path))
        return error_new(ERROR_STORE_FULL, "%s", words);
    if (reply->code == 530 || (reply->code >= 450 && ftp_reply_says_denied(reply, path)))
        return error_new(ERROR_DENIED, "%s", words);
    /* 503, a command out of sequence, follows a connection that was replaced in between. */
    bool final = reply->code >= 500 && reply->code != 503;
    return error_new(final ? ERROR_UNEXPLAINED : ERROR_RETRYABLE, "%s", words);
}

static int64_t parse_size(const char *text, const char *ending)
{
    size_t digits = strspn(text, "0123456789");
    if (digits < 1 || digits > 18 || !g_str_has_prefix(text + digits, ending))
        return -1;
    return g_ascii_strtoll(text, NULL, 10);
}

int64_t ftp_reply_size(const struct ftp_reply *reply)
{
    const char *text = reply->text->str, *bracket = strrchr(text, '(');
    if (reply->code == 213 && g_str_has_prefix(text, "213 "))
        return parse_size(text + 4, "\n");
    return reply->code == 150 && bracket ? parse_size(bracket + 1, " bytes)") : -1;
}

/* A quote within the quotes is doubled. */
char *ftp_reply_directory(const struct ftp_reply *reply)
{
    const char *at = reply->code == 257 ? strchr(reply->text->str, '"') : NULL;
    g_autoptr(GString) path = g_string_new(NULL);
    while (at && *++at) {
        if (*at == '"' && *++at != '"')
            return g_strdup(path->str);
        g_string_append_c(path, *at);
    }
    return NULL;
}

char *ftp_reply_feature(const struct ftp_reply *reply, const char *name)
{
    g_auto(GStrv) lines = g_strsplit(reply->code == 211 ? reply->text->str : "", "\n", -1);
    size_t length = strlen(name);
    for (char **line = lines; *line; line++) {
        const char *word = ftp_reply_line_text(g_strchomp(*line));
        if (g_ascii_strncasecmp(word, name, length) == 0 && (!word[length] || word[length] == ' '))
            return g_ascii_strdown(word + length, -1);
    }
    return NULL;
}
