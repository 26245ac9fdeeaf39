#include "cli/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/command.h"

#define REDRAW_INTERVAL (200 * MILLISECOND)
/* Work of this size is shown from its start. */
#define LARGE (8 * MIB)

/* The piece of work that the line is about. */
static struct line {
    char doing[32];
    bool drawn;
    int64_t began, next_draw;
    int64_t done_before, read_before, total;
} line;

static bool has_warned;

bool progress_is_shown(void)
{
    return the_client()->wants_progress;
}

void progress_erase(void)
{
    if (progress_is_shown())
        fputs("\r\033[K", stderr);
}

static void end_line(void)
{
    if (line.drawn)
        progress_erase();
    line = (struct line){0};
}

/* Returns whether it is other work than before. */
static bool turn_to(const char *doing, int64_t done)
{
    if (g_str_equal(line.doing, doing))
        return false;
    end_line();
    g_strlcpy(line.doing, doing, sizeof line.doing);
    line.began = clock_steady();
    line.done_before = done;
    return true;
}

/* The rate counts only the bytes that were moved since the line began. */
static void draw(const char *head, int64_t done, int64_t total, int64_t moved)
{
    double rate = (double)moved * SECOND / (double)MAX(clock_steady() - line.began, MILLISECOND);
    g_autofree char *part = text_size(done), *whole = text_size(MAX(total, done)),
                    *speed = text_size((int64_t)rate);
    g_autofree char *left =
        rate >= 1 ? text_duration((int64_t)CLAMP((double)(total - done) / rate, 0, 1e9) * SECOND)
                  : g_strdup("unknown time");
    if (total)
        fprintf(stderr, "\r%s %s of %s, %s/s, %s left\033[K", head, part, whole, speed, left);
    else
        fprintf(stderr, "\r%s %s, %s/s\033[K", head, part, speed);
    line.drawn = true;
}

void progress_show(const char *doing, int64_t done, int64_t total)
{
    if (!doing || !progress_is_shown()) {
        end_line();
        return;
    }
    if (turn_to(doing, done) && total < LARGE)
        line.next_draw = line.began + REDRAW_INTERVAL;
    if (clock_steady() < line.next_draw)
        return;
    line.next_draw = clock_steady() + REDRAW_INTERVAL;
    draw(doing, done, total, done - line.done_before);
}

static void draw_backlog(json_t *status)
{
    json_t *backlog = json_object_get(status, "backlog");
    if (turn_to("publishing", number_in(status, "bytes_sent")))
        line.read_before = number_in(status, "bytes_read_back");
    int64_t sent = number_in(status, "bytes_sent") - line.done_before,
            read = number_in(status, "bytes_read_back") - line.read_before;
    line.total = MAX(line.total, number_in(backlog, "bytes"));
    if (!line.total && !sent && !number_in(backlog, "steps"))
        return;
    g_autofree char *checked = text_size(read);
    g_autofree char *head = g_strdup_printf(
        "%" PRId64 " files to go,%s%s%s", number_in(backlog, "files") + number_in(backlog, "steps"),
        read ? " " : "", read ? checked : "", read ? " read back," : "");
    draw(head, sent, MAX(line.total, sent), sent);
}

/* A daemon tells its status while a request waits for the store, and else how far the request is.
 * Without a terminal, only problems are shown. */
static void hear(json_t *status)
{
    g_autofree char *problem = shown(status, "problem"), *doing = shown(status, "doing");
    if (*problem && !has_warned) {
        end_line();
        log_say(LOG_NOTICE, "waiting for the store: %s", problem);
    }
    has_warned = *problem;
    if (!status || *doing)
        progress_show(status ? doing : NULL, number_in(status, "done"), number_in(status, "total"));
    else if (progress_is_shown())
        draw_backlog(status);
}

struct client *the_client(void)
{
    static struct client client;
    if (!client.show) {
        client = client_new();
        client.wants_progress = isatty(STDERR_FILENO);
        client.show = hear;
    }
    return &client;
}
