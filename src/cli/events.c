/* Events for a terminal, a program and a spreadsheet. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "cli/command.h"

/* A spreadsheet would run a cell that starts like a formula. */
static void print_cell(const char *text, char end)
{
    g_autofree char *harmless = text_printable(text ? text : "");
    g_autoptr(GString) cell = g_string_new(harmless);
    g_string_replace(cell, "\"", "\"\"", 0);
    char first = harmless[strspn(harmless, " ")];
    printf("\"%s%s\"%c", first && strchr("=+-@", first) ? "'" : "", cell->str, end);
}

static char *number_text(json_t *event, const char *key)
{
    return json_object_get(event, key) ? g_strdup_printf("%" PRId64, number_in(event, key))
                                       : g_strdup("");
}

static const char *text_of(json_t *event, const char *key)
{
    return json_string_value(json_object_get(event, key)) ?: "";
}

void print_event(enum event_format format, json_t *event)
{
    if (format == EVENTS_JSON) {
        print_json(event);
        return;
    }
    g_autofree char *uid = number_text(event, "uid"), *pid = number_text(event, "pid"),
                    *size = number_text(event, "size");
    const char *time = text_of(event, "time"), *op = text_of(event, "op"),
               *path = text_of(event, "path"), *to = text_of(event, "to"),
               *command = text_of(event, "command"), *sha256 = text_of(event, "sha256"),
               *detail = text_of(event, "detail");
    if (format == EVENTS_CSV) {
        const char *cells[] = {time, op, path, to, uid, pid, command, size, sha256, detail};
        for (size_t i = 0; i < G_N_ELEMENTS(cells); i++)
            print_cell(cells[i], i + 1 < G_N_ELEMENTS(cells) ? ',' : '\n');
        return;
    }
    g_autofree char *line = g_strdup_printf(
        "%.*sZ %5s %7s %-15s %-9s %10s %-12.12s %s%s%s%s%s", (int)strcspn(time, "."), time, uid,
        pid, command, op, size, sha256, path, *to ? " -> " : "", to, *detail ? "  " : "", detail);
    g_autofree char *harmless = text_printable(line);
    puts(harmless);
}
