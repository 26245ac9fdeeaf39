#include "store/ftp/entry.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"

#define DAY (86400 * SECOND)
#define DAY_DIGITS 8
#define MINUTE_DIGITS 12
#define MAX_FIELDS 10
#define DOS_DIRECTORY_PADDING 10

struct stamp ftp_format_time(int64_t time)
{
    struct stamp stamp;
    struct tm fields;
    time_t seconds = clock_to_timespec(time).tv_sec;
    strftime(stamp.text, sizeof stamp.text, "%Y%m%d%H%M%S", gmtime_r(&seconds, &fields));
    return stamp;
}

static int64_t to_time(struct tm fields)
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
    item->mtime = end && !*end ? to_time(fields) : 0;
    g_strlcpy(item->stamp.text, digits, sizeof item->stamp.text);
    return true;
}

static bool parse_size(const char *text, size_t length, int64_t *size)
{
    if (length < 1 || length > 18 || strspn(text, "0123456789") < length)
        return false;
    *size = g_ascii_strtoll(text, NULL, 10);
    return true;
}

/* Only files have a size and a stamp. The owner's bits need not tell what this login may do. */
static bool finish(struct ftp_entry *entry, const char *name, size_t length)
{
    if (entry->item.type != STORE_FILE) {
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
        parse_size(value, strlen(value), &entry->item.size);
    if (g_str_has_prefix(fact, "modify="))
        ftp_parse_time(value, &entry->item);
    if (g_str_has_prefix(fact, "unix.mode=")) {
        const char *digits = value + (g_str_has_prefix(value, "0o") ? 2 : 0);
        guint64 mode = 0;
        entry->item.has_mode = g_ascii_string_to_unsigned(digits, 8, 0, 0177777, &mode, NULL);
        entry->item.mode = mode & 0777;
    }
    if (!g_str_has_prefix(fact, "type="))
        return;
    entry->name = g_str_equal(value, "cdir") ? "." : g_str_equal(value, "pdir") ? ".." : NULL;
    entry->item.type = entry->name || g_str_equal(value, "dir") ? STORE_DIRECTORY
                       : g_str_equal(value, "file")             ? STORE_FILE
                                                                : STORE_OTHER;
}

bool ftp_parse_facts(const char *line, struct ftp_entry *entry)
{
    *entry = (struct ftp_entry){.item = {.size = -1, .stamp = FTP_ANY_STAMP}};
    const char *space = strchr(line, ' ');
    if (!space)
        return false;
    g_autofree char *facts = g_ascii_strdown(line, space - line);
    for (char *rest = facts; rest;)
        apply_fact(strsep(&rest, ";"), entry);
    const char *name = entry->name ? entry->name : space + 1;
    return finish(entry, name, strlen(name));
}

struct field {
    const char *start, *end;
};

static unsigned split(const char *line, struct field *fields)
{
    unsigned count = 0;
    while (count < MAX_FIELDS && *(line += strspn(line, " "))) {
        fields[count].start = line;
        fields[count++].end = line = strchrnul(line, ' ');
    }
    return count;
}

static bool field_is_size(struct field field, int64_t *size)
{
    return parse_size(field.start, field.end - field.start, size);
}

/* Formats hold only numbers: names of months would follow the locale. */
static bool field_is_time(struct field field, const char *format, struct tm *time)
{
    struct tm parsed = *time;
    if (strptime(field.start, format, &parsed) != field.end)
        return false;
    *time = parsed;
    return true;
}

static bool field_is_month(struct field field, struct tm *time)
{
    static const char names[] = "janfebmaraprmayjunjulaugsepoctnovdec";
    for (time->tm_mon = 0; field.end - field.start == 3 && time->tm_mon < 12; time->tm_mon++)
        if (g_ascii_strncasecmp(field.start, names + 3 * time->tm_mon, 3) == 0)
            return true;
    return false;
}

static void set_coarse_time(struct store_item *item, struct tm time, size_t digits)
{
    item->mtime = to_time(time);
    item->stamp = ftp_format_time(item->mtime);
    /* A date that does not exist or cannot be held comes back as another. */
    char expected[64];
    snprintf(expected, sizeof expected, "%d%02d%02d", time.tm_year + 1900, time.tm_mon + 1,
             time.tm_mday);
    size_t kept = g_str_has_prefix(item->stamp.text, expected) ? digits : 0;
    g_strlcpy(item->stamp.text + kept, "*", sizeof item->stamp.text - kept);
}

/* ls leaves out the year for the past six months. Anything else means that clocks disagree. */
static void guess_year(struct ftp_entry *entry, struct tm time, int64_t now)
{
    time_t seconds = now / SECOND;
    struct tm today;
    time.tm_year = gmtime_r(&seconds, &today)->tm_year + 1;
    while (to_time(time) > now + 2 * DAY)
        time.tm_year--;
    set_coarse_time(&entry->item, time, to_time(time) > now - 190 * DAY ? MINUTE_DIGITS : 0);
    entry->year_is_guessed = true;
}

/* Reads "SIZE MONTH DAY TIME-OR-YEAR". */
static bool parse_unix_date(const struct field *at, int64_t now, struct ftp_entry *entry)
{
    struct tm time = {0};
    if (!field_is_size(at[0], &entry->item.size) || !field_is_month(at[1], &time) ||
        !field_is_time(at[2], "%d", &time))
        return false;
    if (field_is_time(at[3], "%H:%M", &time))
        guess_year(entry, time, now);
    else if (field_is_time(at[3], "%Y", &time))
        set_coarse_time(&entry->item, time, DAY_DIGITS);
    else
        return false;
    return true;
}

/* Reads "rwxr-x---". A server that has no modes shows none or all, which tells nothing. */
static void parse_unix_mode(const char *letters, struct store_item *item)
{
    for (unsigned i = 0; i < 9; i++)
        item->mode = item->mode << 1 | (strchr("rwxst", letters[i]) != NULL);
    item->has_mode = item->mode && (item->mode & 0666) != 0666;
}

/* Owner, group and link count may each be missing, so the date is the anchor. */
static bool parse_unix(const struct field *fields, unsigned count, int64_t now,
                       struct ftp_entry *entry)
{
    char kind = *fields[0].start;
    if (fields[0].end - fields[0].start < 10 || !strchr("-dlbcpsD", kind))
        return false;
    entry->item.type = kind == '-' ? STORE_FILE : kind == 'd' ? STORE_DIRECTORY : STORE_OTHER;
    parse_unix_mode(fields[0].start + 1, &entry->item);
    for (unsigned i = 1; i + 3 < count; i++) {
        if (!*fields[i + 3].end || !parse_unix_date(fields + i, now, entry))
            continue;
        const char *name = fields[i + 3].end + 1;
        const char *arrow = kind == 'l' ? strstr(name, " -> ") : NULL;
        return finish(entry, name, arrow ? (size_t)(arrow - name) : strlen(name));
    }
    return false;
}

static bool parse_dos_clock(struct field field, struct tm *time)
{
    bool afternoon = g_str_has_prefix(field.end - 2, "PM");
    bool twelve_hours = afternoon || g_str_has_prefix(field.end - 2, "AM");
    field.end -= twelve_hours ? 2 : 0;
    if (!field_is_time(field, "%H:%M", time))
        return false;
    if (twelve_hours)
        time->tm_hour = time->tm_hour % 12 + (afternoon ? 12 : 0);
    return true;
}

static bool parse_dos(const struct field *fields, struct ftp_entry *entry)
{
    struct tm time = {0};
    if (!(field_is_time(fields[0], "%m-%d-%y", &time) ||
          field_is_time(fields[0], "%m-%d-%Y", &time)) ||
        !parse_dos_clock(fields[1], &time))
        return false;
    set_coarse_time(&entry->item, time, MINUTE_DIGITS);
    size_t padding = 1;
    if (field_is_size(fields[2], &entry->item.size)) {
        entry->item.type = STORE_FILE;
    } else if (*fields[2].start == '<') {
        bool is_directory = g_str_has_prefix(fields[2].start, "<DIR> ");
        entry->item.type = is_directory ? STORE_DIRECTORY : STORE_OTHER;
        padding = MIN(strspn(fields[2].end, " "), DOS_DIRECTORY_PADDING);
    }
    const char *name = fields[2].end + padding;
    return finish(entry, name, strlen(name));
}

bool ftp_parse_list_line(const char *line, int64_t now, struct ftp_entry *entry)
{
    *entry = (struct ftp_entry){0};
    struct field fields[MAX_FIELDS];
    unsigned count = split(line, fields);
    if (count < 4)
        return false;
    return g_ascii_isdigit(*line) ? parse_dos(fields, entry)
                                  : parse_unix(fields, count, now, entry);
}
