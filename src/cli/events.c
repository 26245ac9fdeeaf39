/* Events for a terminal, a program and a spreadsheet. */
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "control/archive.h"
#include "journal/events.h"

void put_readable(json_t *object, const char *key, const char *text)
{
    g_autofree char *spelled =
        text && !g_utf8_validate(text, -1, NULL) ? text_printable(text) : NULL;
    field_put_text(object, key, spelled ? spelled : text);
}

static char *exact_time(int64_t time)
{
    g_autofree char *seconds = text_time(time);
    return g_strdup_printf("%.*s.%09ldZ", (int)strlen(seconds) - 1, seconds,
                           clock_to_timespec(time).tv_nsec);
}

static json_t *event_as_json(const struct event *event)
{
    g_autofree char *time = exact_time(event->time);
    json_t *line = json_pack("{sI ss}", "seq", event->seq, "time", time);
    put_readable(line, "op", event->op);
    put_readable(line, "path", event->path);
    put_readable(line, "to", event->to);
    field_put_number(line, "ino", event->ino);
    if (event->has_actor) {
        json_object_set_new(line, "uid", json_integer(event->actor.uid));
        json_object_set_new(line, "pid", json_integer(event->actor.pid));
        put_readable(line, "command", event->actor.command);
    }
    if (event->version) {
        json_object_set_new(line, "size", json_integer(event->size));
        put_readable(line, "sha256", event->sha256);
    }
    put_readable(line, "detail", event->detail);
    return line;
}

void append_event(void *list, const struct event *event)
{
    json_array_append_new(list, event_as_json(event));
}

/* A spreadsheet would run a cell that starts like a formula. */
static void print_cell(const char *text, char end)
{
    g_autofree char *harmless = text_printable(text ? text : "");
    g_autoptr(GString) cell = g_string_new(harmless);
    g_string_replace(cell, "\"", "\"\"", 0);
    char first = harmless[strspn(harmless, " ")];
    printf("\"%s%s\"%c", first && strchr("=+-@", first) ? "'" : "", cell->str, end);
}

void print_event(void *context, const struct event *event)
{
    enum event_format format = *(enum event_format *)context;
    if (format == EVENTS_JSON) {
        json_auto_t *line = event_as_json(event);
        print_json(line);
        return;
    }
    g_autofree char *time = format == EVENTS_CSV ? exact_time(event->time) : text_time(event->time);
    g_autofree char *uid =
        event->has_actor ? g_strdup_printf("%u", event->actor.uid) : g_strdup("");
    g_autofree char *pid =
        event->has_actor ? g_strdup_printf("%u", event->actor.pid) : g_strdup("");
    g_autofree char *size =
        event->version ? g_strdup_printf("%" PRId64, event->size) : g_strdup("");
    const char *sha256 = event->version && event->sha256 ? event->sha256 : "";
    if (format == EVENTS_CSV) {
        const char *cells[] = {time,   event->op,    event->path,          event->to,
                               uid,    pid,          event->actor.command, size,
                               sha256, event->detail};
        for (size_t i = 0; i < G_N_ELEMENTS(cells); i++)
            print_cell(cells[i], i + 1 < G_N_ELEMENTS(cells) ? ',' : '\n');
        return;
    }
    g_autofree char *line = g_strdup_printf(
        "%s %5s %7s %-15s %-9s %10s %-12.12s %s%s%s%s%s", time, uid, pid, event->actor.command,
        event->op, size, sha256, event->path ? event->path : "", event->to ? " -> " : "",
        event->to ? event->to : "", event->detail ? "  " : "", event->detail ? event->detail : "");
    g_autofree char *harmless = text_printable(line);
    puts(harmless);
}
