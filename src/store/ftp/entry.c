#include "store/ftp/entry.h"

#include <string.h>

#include "base/clock.h"
#include "store/ftp/reply.h"

struct stamp ftp_format_time(int64_t time)
{
    struct stamp stamp;
    struct tm fields;
    time_t seconds = clock_to_timespec(time).tv_sec;
    strftime(stamp.text, sizeof stamp.text, "%Y%m%d%H%M%S", gmtime_r(&seconds, &fields));
    return stamp;
}

int64_t ftp_time_of(struct tm fields)
{
    return clock_from_timespec((struct timespec){.tv_sec = timegm(&fields)});
}

bool ftp_parse_time(const char *text, struct store_item *item)
{
    struct tm fields = {0};
    char digits[FTP_TIME_DIGITS + 1];
    if (strspn(text, "0123456789") != FTP_TIME_DIGITS)
        return false;
    g_strlcpy(digits, text, sizeof digits);
    const char *end = strptime(digits, "%Y%m%d%H%M%S", &fields);
    item->mtime = end && !*end ? ftp_time_of(fields) : 0;
    g_strlcpy(item->stamp.text, digits, sizeof item->stamp.text);
    return true;
}

bool ftp_parse_size(const char *text, size_t length, int64_t *size)
{
    if (length < 1 || length > 18 || strspn(text, "0123456789") < length)
        return false;
    *size = g_ascii_strtoll(text, NULL, 10);
    return true;
}

/* Only files have a size and a stamp. The owner's bits need not tell what this login may do. */
bool ftp_finish_entry(struct ftp_entry *entry, const char *name, size_t length)
{
    if (entry->item.type != STORE_FILE && entry->item.type != STORE_NOTHING) {
        entry->item.size = 0;
        entry->item.stamp = (struct stamp){0};
    }
    entry->item.is_closed = entry->item.has_mode && !(entry->item.mode & 0222);
    if (entry->item.has_mode)
        entry->item.mode |= entry->item.type == STORE_DIRECTORY ? 0700 : 0600;
    entry->name = name;
    entry->name_length = length;
    return length > 0 && entry->item.type != STORE_NOTHING && entry->item.size >= 0;
}

static void apply_fact(const char *fact, struct ftp_entry *entry)
{
    const char *value = strchrnul(fact, '=');
    value += *value != '\0';
    if (g_str_has_prefix(fact, "size="))
        ftp_parse_size(value, strlen(value), &entry->item.size);
    if (g_str_has_prefix(fact, "modify="))
        ftp_parse_time(value, &entry->item);
    if (g_str_has_prefix(fact, "unix.mode=")) {
        const char *digits = value + (g_str_has_prefix(value, "0o") ? 2 : 0);
        guint64 mode = 0;
        entry->item.has_mode = g_ascii_string_to_unsigned(digits, 8, 0, 0177777, &mode, NULL);
        entry->item.mode = mode & 0777;
    }
    if (!g_str_has_prefix(fact, "type=") || !*value)
        return;
    entry->name = g_str_equal(value, "cdir") ? "." : g_str_equal(value, "pdir") ? ".." : NULL;
    entry->item.type = entry->name || g_str_equal(value, "dir") ? STORE_DIRECTORY
                       : g_str_equal(value, "file")             ? STORE_FILE
                                                                : STORE_OTHER;
}

/* "type=file;", as opposed to a path or a sentence. */
static bool starts_with_fact(const char *text)
{
    size_t length = strspn(text, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS ".-_");
    return length > 0 && text[length] == '=';
}

/* A link's target or a group's name may have a space, and the last semicolon may be missing. */
static const char *end_of_facts(const char *facts)
{
    const char *last = strstr(facts, "; ");
    return last ? last + 1 : strchrnul(facts, ' ');
}

bool ftp_parse_facts(const char *line, struct ftp_entry *entry)
{
    *entry = (struct ftp_entry){.item = {.size = -1, .stamp = FTP_ANY_STAMP}};
    const char *start = line + strspn(line, " ");
    if (!starts_with_fact(start))
        return *line == ' ' && ftp_finish_entry(entry, line + 1, strlen(line + 1));
    const char *end = end_of_facts(start);
    g_autofree char *facts = g_ascii_strdown(start, end - start);
    for (char *rest = facts; rest;)
        apply_fact(strsep(&rest, ";"), entry);
    const char *name = entry->name ? entry->name : end + (*end == ' ');
    return ftp_finish_entry(entry, name, strlen(name));
}

/* The facts should follow a space on a line of their own. They may also follow nothing, or the
 * code. */
struct store_item ftp_parse_mlst(const char *reply)
{
    g_auto(GStrv) lines = g_strsplit(reply, "\n", -1);
    for (char **line = lines; *line; line++) {
        const char *text = ftp_reply_line_text(*line);
        if (starts_with_fact(text)) {
            struct ftp_entry entry;
            ftp_parse_facts(text, &entry);
            return entry.item;
        }
    }
    return (struct store_item){.size = -1, .stamp = FTP_ANY_STAMP};
}
