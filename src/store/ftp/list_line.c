/* Reads a line of LIST, for which there is no standard: servers imitate ls or the dir of DOS. */
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "store/ftp/entry.h"

#define DAY (86400 * SECOND)
#define DAY_DIGITS 8
#define MINUTE_DIGITS 12
#define MAX_FIELDS 13
#define DOS_DIRECTORY_PADDING 10
#define ARROW " -> "
#define FOREIGN_MONTH (-1)

/* Those past the line's last are empty. */
struct field {
    const char *start, *end;
};

static void split(const char *line, struct field *fields)
{
    for (unsigned i = 0; i < MAX_FIELDS; i++) {
        fields[i].start = line += strspn(line, " ");
        fields[i].end = line = strchrnul(line, ' ');
    }
}

static size_t length_of(struct field field)
{
    return field.end - field.start;
}

static bool field_ends_in(struct field field, const char *ending)
{
    size_t length = strlen(ending);
    return length_of(field) >= length &&
           g_ascii_strncasecmp(field.end - length, ending, length) == 0;
}

static bool is_foreign(char byte)
{
    return (unsigned char)byte >= 0x80;
}

/* Formats hold only numbers: names of months would follow the locale. Returns the field's rest. */
static const char *scan(struct field field, const char *format, struct tm *time)
{
    return g_ascii_isdigit(*field.start) ? strptime(field.start, format, time) : NULL;
}

static bool field_is_time(struct field field, const char *format, struct tm *time)
{
    struct tm parsed = *time;
    if (scan(field, format, &parsed) != field.end)
        return false;
    *time = parsed;
    return true;
}

/* A number may have a dot or a comma behind it, or in East Asia the sign for its unit. */
static bool field_is_number(struct field field, const char *format, struct tm *time)
{
    while (length_of(field) && (is_foreign(field.end[-1]) || strchr(".,", field.end[-1])))
        field.end--;
    return field_is_time(field, format, time);
}

static bool field_is_year(struct field field, struct tm *time)
{
    return strspn(field.start, G_CSET_DIGITS) == 4 && field_is_number(field, "%Y", time);
}

/* Any word may be a month in some language. Its number can be had from MDTM. */
static bool field_is_month(struct field field, struct tm *time)
{
    static const char names[] = "janfebmaraprmayjunjulaugsepoctnovdec";
    if (g_ascii_isdigit(*field.start))
        return is_foreign(field.end[-1]) && field_is_number(field, "%m", time);
    for (time->tm_mon = 0; length_of(field) == 3 && time->tm_mon < 12; time->tm_mon++)
        if (g_ascii_strncasecmp(field.start, names + 3 * time->tm_mon, 3) == 0)
            return true;
    time->tm_mon = FOREIGN_MONTH;
    return g_ascii_isalpha(*field.start) || is_foreign(*field.start);
}

/* Seconds and their fraction are dropped. */
static bool field_is_clock(struct field field, struct tm *time)
{
    const char *rest = scan(field, "%H:%M", &(struct tm){0});
    if (!rest || rest + strspn(rest, ":." G_CSET_DIGITS) < field.end)
        return false;
    return field_is_time((struct field){field.start, rest}, "%H:%M", time);
}

/* Where the order is open, it is taken to be the American one. */
static bool field_is_date(struct field field, struct tm *time)
{
    static const char *const formats[] = {"%m-%d-%y", "%m/%d/%y", "%d.%m.%y", "%d-%m-%y",
                                          "%d/%m/%y", "%m-%d-%Y", "%m/%d/%Y", "%d.%m.%Y",
                                          "%d-%m-%Y", "%d/%m/%Y", "%Y-%m-%d", "%Y/%m/%d"};
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++)
        if (field_is_time(field, formats[i], time))
            return true;
    return false;
}

static void set_coarse_time(struct store_item *item, struct tm time, size_t digits)
{
    item->mtime = ftp_time_of(time);
    item->stamp = ftp_format_time(item->mtime);
    /* A date that does not exist or cannot be held comes back as another. */
    char expected[64];
    snprintf(expected, sizeof expected, "%d%02d%02d", time.tm_year + 1900, time.tm_mon + 1,
             time.tm_mday);
    size_t kept = g_str_has_prefix(item->stamp.text, expected) ? digits : 0;
    g_strlcpy(item->stamp.text + kept, "*", sizeof item->stamp.text - kept);
    if (time.tm_mon == FOREIGN_MONTH)
        item->mtime = 0;
}

/* ls leaves out the year for the past six months. Anything else means that clocks disagree. */
static void guess_year(struct ftp_entry *entry, struct tm time, int64_t now)
{
    time_t seconds = now / SECOND;
    struct tm today;
    time.tm_year = gmtime_r(&seconds, &today)->tm_year + 1;
    while (ftp_time_of(time) > now + 2 * DAY)
        time.tm_year--;
    set_coarse_time(&entry->item, time, ftp_time_of(time) > now - 190 * DAY ? MINUTE_DIGITS : 0);
    entry->year_is_guessed = true;
}

/* These two return the last field of the date, or NULL. A name may look like a year or a time, so
 * only a comma or seconds announce both: "Oct 08, 2002 09:47" and "Oct 8 09:47:11 2002". */
static const struct field *parse_worded_date(const struct field *at, int64_t now,
                                             struct ftp_entry *entry)
{
    struct tm time = {0};
    if (!(field_is_month(at[0], &time) && field_is_number(at[1], "%d", &time)) &&
        !(field_is_number(at[0], "%d", &time) && field_is_month(at[1], &time)))
        return NULL;
    bool has_year = field_is_year(at[2], &time);
    if (!has_year && !field_is_clock(at[2], &time))
        return NULL;
    bool has_both = has_year ? field_ends_in(at[1], ",") && field_is_clock(at[3], &time)
                             : length_of(at[2]) > strlen("00:00") && field_is_year(at[3], &time);
    if (has_year || has_both)
        set_coarse_time(&entry->item, time, has_both ? MINUTE_DIGITS : DAY_DIGITS);
    else
        guess_year(entry, time, now);
    return at + 2 + has_both;
}

/* "2005-06-07 21:22", or with a fraction and a zone: "2005-06-07 21:22:00.000000000 +0100". */
static const struct field *parse_numeric_date(const struct field *at, struct ftp_entry *entry)
{
    struct tm time = {0};
    if (!field_is_date(at[0], &time) || !field_is_clock(at[1], &time))
        return NULL;
    set_coarse_time(&entry->item, time, MINUTE_DIGITS);
    bool has_zone = length_of(at[1]) > strlen("00:00") && length_of(at[2]) == strlen("+0100") &&
                    strchr("+-", *at[2].start) && strspn(at[2].start + 1, G_CSET_DIGITS) == 4;
    return at + 1 + has_zone;
}

/* Reads "rwxr-x---". A server that has no modes shows none or all, which tells nothing. */
static void parse_unix_mode(const char *letters, struct store_item *item)
{
    for (unsigned i = 0; i < 9; i++)
        item->mode = item->mode << 1 | (strchr("rwxst", letters[i]) != NULL);
    item->has_mode = item->mode && (item->mode & 0666) != 0666;
}

/* Name and target may both have an arrow. Then only the size, which is the target's length, can
 * tell them apart. A guess could hit the name of a file, and hide that. */
static size_t link_name_length(const char *text, int64_t size)
{
    size_t length = strlen(text);
    const char *first = strstr(text, ARROW);
    if (first && !strstr(first + 1, ARROW))
        return first - text;
    int64_t told = (int64_t)length - size - (int64_t)strlen(ARROW);
    return told > 0 && g_str_has_prefix(text + told, ARROW) ? (size_t)told : length;
}

/* A device has its numbers there. */
static bool parse_unix_size(struct field field, struct store_item *item)
{
    return ftp_parse_size(field.start, length_of(field), &item->size) ||
           (item->type == STORE_OTHER && g_ascii_isdigit(*field.start));
}

/* Link count, owner and group may be missing or have spaces. So the size and the date behind it
 * are looked for, at the likeliest place first. */
static bool parse_unix(const struct field *fields, int64_t now, struct ftp_entry *entry)
{
    static const unsigned places[] = {4, 3, 2, 1, 5, 6, 7, MAX_FIELDS - 5};
    char kind = *fields[0].start;
    if (length_of(fields[0]) < 10 || !strchr("-dlLbcpsD", kind))
        return false;
    entry->item.type = kind == '-' ? STORE_FILE : kind == 'd' ? STORE_DIRECTORY : STORE_OTHER;
    parse_unix_mode(fields[0].start + 1, &entry->item);
    for (size_t i = 0; i < G_N_ELEMENTS(places); i++) {
        const struct field *at = fields + places[i];
        if (!parse_unix_size(*at, &entry->item))
            continue;
        const struct field *last =
            parse_worded_date(at + 1, now, entry) ?: parse_numeric_date(at + 1, entry);
        if (!last)
            continue;
        const char *name = last->end + (*last->end == ' ');
        return ftp_finish_entry(
            entry, name, kind == 'l' ? link_name_length(name, entry->item.size) : strlen(name));
    }
    return false;
}

/* "13:05", "01:05PM" or "01:05 PM". Returns the field after it, or NULL. */
static const struct field *parse_dos_clock(const struct field *at, struct tm *time)
{
    bool is_apart = length_of(at[1]) == 2 && field_ends_in(at[1], "M");
    bool afternoon = field_ends_in(at[is_apart], "PM");
    bool twelve_hours = afternoon || field_ends_in(at[is_apart], "AM");
    if (!field_is_clock((struct field){at->start, at->end - (twelve_hours && !is_apart ? 2 : 0)},
                        time))
        return NULL;
    if (twelve_hours)
        time->tm_hour = time->tm_hour % 12 + (afternoon ? 12 : 0);
    return at + 1 + is_apart;
}

/* Its digits may be in groups of three. */
static bool parse_dos_size(struct field field, int64_t *size)
{
    g_autoptr(GString) digits = g_string_new(NULL);
    for (const char *at = field.start; at < field.end; at++)
        if (!strchr(",.", *at) || (field.end - at) % 4)
            g_string_append_c(digits, *at);
    return ftp_parse_size(digits->str, digits->len, size);
}

static bool parse_dos(const struct field *fields, struct ftp_entry *entry)
{
    struct tm time = {0};
    const struct field *size =
        field_is_date(fields[0], &time) ? parse_dos_clock(fields + 1, &time) : NULL;
    if (!size || !*size->end)
        return false;
    set_coarse_time(&entry->item, time, MINUTE_DIGITS);
    size_t padding = 1;
    if (parse_dos_size(*size, &entry->item.size)) {
        entry->item.type = STORE_FILE;
    } else if (*size->start == '<') {
        entry->item.type = field_ends_in(*size, "<DIR>") ? STORE_DIRECTORY : STORE_OTHER;
        padding = MIN(strspn(size->end, " "), DOS_DIRECTORY_PADDING);
    } else {
        return false;
    }
    const char *name = size->end + padding;
    return ftp_finish_entry(entry, name, strlen(name));
}

bool ftp_parse_list_line(const char *line, int64_t now, struct ftp_entry *entry)
{
    *entry = (struct ftp_entry){0};
    struct field fields[MAX_FIELDS];
    split(line, fields);
    return g_ascii_isdigit(*fields->start) ? parse_dos(fields, entry)
                                           : parse_unix(fields, now, entry);
}

bool ftp_is_total_line(const char *line)
{
    struct field fields[MAX_FIELDS];
    split(line, fields);
    return (g_ascii_isalpha(*line) || is_foreign(*line)) && g_ascii_isdigit(*fields[1].start) &&
           !*fields[2].start && !strchr(line, '=');
}
