#include "base/text.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/io.h"

char *text_printable(const char *text)
{
    GString *out = g_string_new(NULL);
    while (*text) {
        gunichar letter = g_utf8_get_char_validated(text, -1);
        if (letter >= (gunichar)-2 || !g_unichar_isprint(letter)) {
            g_string_append_printf(out, "\\x%02x", (unsigned char)*text++);
            continue;
        }
        g_string_append_unichar(out, letter);
        text = g_utf8_next_char(text);
    }
    return g_string_free(out, FALSE);
}

struct unit {
    const char *spellings; /* each between two bars */
    int64_t factor;
};

#define DIGITS "0123456789"
#define HOUR (3600 * SECOND)
#define DAY (24 * HOUR)
#define YEAR (365 * DAY + 6 * HOUR)

/* Decimal only: strtod would also take "0x1d" and "1e3". */
static int number_length(const char *text)
{
    size_t whole = strspn(text, DIGITS);
    return (int)(whole && text[whole] == '.' ? whole + 1 + strspn(text + whole + 1, DIGITS)
                                             : whole);
}

static char *unit_of(const char *text)
{
    return g_strstrip(g_strdup(text + number_length(text)));
}

static bool parse_quantity(const char *text, const struct unit *units, double *result)
{
    g_autofree char *number = g_strndup(text, number_length(text)), *unit = unit_of(text),
                    *lower = g_ascii_strdown(unit, -1),
                    *wanted = g_strconcat("|", lower, "|", NULL);
    while (units->spellings && !strstr(units->spellings, wanted))
        units++;
    *result = g_ascii_strtod(number, NULL) * (double)units->factor;
    return *number && units->spellings && !strchr(unit, '|');
}

bool text_parse_size(const char *text, int64_t *bytes)
{
    static const struct unit units[] = {
        {"||b|", 1},         {"|k|kb|kib|", KIB},        {"|m|mb|mib|", MIB},
        {"|g|gb|gib|", GIB}, {"|t|tb|tib|", 1024 * GIB}, {NULL, 0}};
    double value;
    if (!parse_quantity(text, units, &value) || value >= 4e18)
        return false;
    *bytes = (int64_t)value;
    return true;
}

static struct error *ambiguous(const char *text, const char *one, const char *other)
{
    int length = MIN(number_length(text), 32);
    return error_new(ERROR_USAGE, "its unit is ambiguous: write %.*s%s or %.*s%s", length, text,
                     one, length, text, other);
}

struct error *text_parse_duration(const char *text, int64_t *nanoseconds)
{
    static const struct unit units[] = {{"|ms|", MILLISECOND},
                                        {"||s|sec|secs|second|seconds|", SECOND},
                                        {"|m|min|mins|minute|minutes|", 60 * SECOND},
                                        {"|h|hr|hrs|hour|hours|", HOUR},
                                        {"|d|day|days|", DAY},
                                        {"|w|wk|wks|week|weeks|", 7 * DAY},
                                        {"|mo|mon|month|months|", YEAR / 12},
                                        {"|y|yr|yrs|year|years|", YEAR},
                                        {NULL, 0}};
    double value;
    g_autofree char *unit = unit_of(text);
    if (!parse_quantity(text, units, &value))
        return error_new(ERROR_USAGE,
                         "expected seconds, or a number with one of the units ms, s, m, h, d, w, "
                         "mo and y, such as 5m");
    if (g_str_equal(unit, "M"))
        return ambiguous(text, "m for minutes", "mo for months");
    if (value > 100 * YEAR)
        return error_new(ERROR_USAGE, "the longest duration is 100y");
    *nanoseconds = (int64_t)value;
    return NULL;
}

struct error *text_parse_age(const char *text, int64_t *nanoseconds)
{
    g_autofree char *unit = unit_of(text);
    TRY(text_parse_duration(text, nanoseconds));
    return !*unit && *nanoseconds > 0 && *nanoseconds < HOUR
               ? ambiguous(text, "s for seconds", "d for days")
               : NULL;
}

/* The hour before summer time ends is followed by another of the same name. */
static bool occurs_twice(const char *text, GTimeZone *zone, GDateTime *parsed)
{
    g_autoptr(GDateTime) zoned = g_date_time_new_from_iso8601(text, NULL);
    int64_t local = g_date_time_to_unix(parsed) + g_date_time_get_utc_offset(parsed) / 1000000;
    return !zoned && g_time_zone_find_interval(zone, G_TIME_TYPE_STANDARD, local) !=
                         g_time_zone_find_interval(zone, G_TIME_TYPE_DAYLIGHT, local);
}

static struct error *parse_iso8601(const char *text, int64_t *time, int64_t *span)
{
    g_autoptr(GString) full = g_string_ascii_up(g_string_new(text));
    size_t date = strlen("2026-03-01"), minute = strlen("2026-03-01T12:00");
    if (full->len == date) {
        g_string_append(full, "T00:00:00");
        *span = DAY;
    } else if (full->len >= minute && full->str[minute] != ':' && full->str[minute - 3] == ':') {
        g_string_insert(full, (gssize)minute, ":00");
        *span = 60 * SECOND;
    }
    g_autoptr(GTimeZone) zone = g_time_zone_new_local();
    g_autoptr(GDateTime) parsed = g_date_time_new_from_iso8601(full->str, zone);
    if (!parsed)
        return error_new(ERROR_USAGE,
                         "expected a time such as 2026-03-01, 2026-03-01T12:00 or \"2h ago\"");
    if (*span != DAY && occurs_twice(full->str, zone, parsed))
        return error_new(ERROR_USAGE,
                         "the local clock showed that time twice, as summer time ended: add the "
                         "zone, such as +01:00");
    *time = clock_from_timespec((struct timespec){g_date_time_to_unix(parsed),
                                                  g_date_time_get_microsecond(parsed) * 1000L});
    return NULL;
}

struct error *text_parse_time(const char *text, int64_t *time, int64_t *span)
{
    g_autofree char *words = g_strstrip(g_strdup(text)), *lower = g_ascii_strdown(words, -1);
    int64_t ago = 0;
    *span = 0;
    if (g_str_has_suffix(lower, "ago")) {
        words[strlen(words) - strlen("ago")] = '\0';
        TRY(text_parse_age(words, &ago));
    } else if (!g_str_equal(lower, "now")) {
        return parse_iso8601(words, time, span);
    }
    *time = clock_wall() - ago;
    return NULL;
}

char *text_size(int64_t bytes)
{
    return g_format_size_full(bytes, G_FORMAT_SIZE_IEC_UNITS);
}

char *text_duration(int64_t nanoseconds)
{
    int64_t seconds = nanoseconds / SECOND;
    if (seconds < 60)
        return g_strdup_printf("%" PRId64 " s", seconds);
    if (seconds < 3600)
        return g_strdup_printf("%" PRId64 " min %" PRId64 " s", seconds / 60, seconds % 60);
    return g_strdup_printf("%" PRId64 " h %" PRId64 " min", seconds / 3600, seconds / 60 % 60);
}

char *text_time(int64_t time)
{
    struct timespec split = clock_to_timespec(time);
    struct tm fields;
    char text[32];
    strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&split.tv_sec, &fields));
    return g_strdup(text);
}
