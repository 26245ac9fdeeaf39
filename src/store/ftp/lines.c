#include "store/ftp/lines.h"

#include <string.h>

#define MAX_LINE 8192
#define MAX_LINES (STORE_MAX_LISTING + 1000)

struct splitter {
    struct ftp_lines lines;
    GString *line;
    size_t count;
};

static struct error *end_line(struct splitter *splitter)
{
    if (++splitter->count > MAX_LINES)
        return error_new(ERROR_OVERFLOW, "the listing has more than %d lines", MAX_LINES);
    GString *line = splitter->line;
    if (g_str_has_suffix(line->str, "\r"))
        g_string_truncate(line, line->len - 1);
    struct error *error =
        line->len ? splitter->lines.take(splitter->lines.context, line->str) : NULL;
    g_string_truncate(line, 0);
    return error;
}

static struct error *split(void *context, const void *data, size_t size)
{
    struct splitter *splitter = context;
    for (const char *at = data, *end = at + size; at < end;) {
        const char *newline = memchr(at, '\n', end - at);
        g_string_append_len(splitter->line, at, (newline ? newline : end) - at);
        if (splitter->line->len > MAX_LINE)
            return error_new(ERROR_OVERFLOW, "a line of the listing is longer than %d bytes",
                             MAX_LINE);
        if (!newline)
            break;
        TRY(end_line(splitter));
        at = newline + 1;
    }
    return NULL;
}

struct error *ftp_fetch_lines(struct ftp_session *session, const char *command, const char *path,
                              bool inside, struct ftp_lines lines)
{
    g_autoptr(GString) line = g_string_new(NULL);
    struct splitter splitter = {lines, .line = line};
    struct ftp_request request = {.path = path,
                                  .sink = &(struct store_sink){split, &splitter},
                                  .listing = command,
                                  .inside = inside};
    return ftp_perform(session, &request) ?: end_line(&splitter);
}
