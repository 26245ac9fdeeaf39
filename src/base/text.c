#include "base/text.h"

#include <glib.h>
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

static bool parse_quantity(const char *text, const struct unit *units, int64_t *result)
{
    if (!g_ascii_isdigit(*text))
        return false;
    char *rest;
    double number = g_ascii_strtod(text, &rest);
    g_autofree char *suffix = g_strstrip(g_ascii_strdown(rest, -1));
    g_autofree char *wanted = g_strconcat("|", suffix, "|", NULL);
    for (; units->spellings; units++) {
        double value = number * (double)units->factor;
        if (strstr(units->spellings, wanted) && value < 4e18) {
            *result = (int64_t)value;
            return true;
        }
    }
    return false;
}

bool text_parse_size(const char *text, int64_t *bytes)
{
    static const struct unit units[] = {
        {"||b|", 1},         {"|k|kb|kib|", KIB},        {"|m|mb|mib|", MIB},
        {"|g|gb|gib|", GIB}, {"|t|tb|tib|", 1024 * GIB}, {NULL, 0}};
    return parse_quantity(text, units, bytes);
}

bool text_parse_duration(const char *text, int64_t *nanoseconds)
{
    static const struct unit units[] = {{"|ms|", MILLISECOND},
                                        {"||s|sec|second|seconds|", SECOND},
                                        {"|m|min|minute|minutes|", 60 * SECOND},
                                        {"|h|hour|hours|", 3600 * SECOND},
                                        {"|d|day|days|", 86400 * SECOND},
                                        {"|w|week|weeks|", 604800 * SECOND},
                                        {NULL, 0}};
    return parse_quantity(text, units, nanoseconds);
}

bool text_parse_time(const char *text, int64_t *time, int64_t *span)
{
    g_autofree char *words = g_strstrip(g_ascii_strup(text, -1));
    int64_t ago = 0, length = 0;
    bool relative = g_str_has_suffix(words, "AGO");
    if (relative)
        words[strlen(words) - strlen("AGO")] = '\0';
    *time = clock_wall();
    if (relative || g_str_equal(words, "NOW")) {
        bool valid = !relative || text_parse_duration(words, &ago);
        *time -= ago;
        return valid;
    }
    g_autoptr(GString) full = g_string_new(words);
    size_t date = strlen("2026-03-01"), minute = strlen("2026-03-01T12:00");
    if (full->len == date) {
        g_string_append(full, "T00:00:00");
        length = 86400 * SECOND;
    } else if (full->len >= minute && full->str[minute] != ':' && full->str[minute - 3] == ':') {
        g_string_insert(full, (gssize)minute, ":00");
        length = 60 * SECOND;
    }
    g_autoptr(GTimeZone) zone = g_time_zone_new_local();
    g_autoptr(GDateTime) parsed = g_date_time_new_from_iso8601(full->str, zone);
    if (parsed)
        *time = clock_from_timespec((struct timespec){g_date_time_to_unix(parsed),
                                                      g_date_time_get_microsecond(parsed) * 1000L});
    if (span)
        *span = length;
    return parsed != NULL;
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
