/* Shows how work gets on: one line that is redrawn on a terminal, else only problems. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/command.h"

static struct meter {
    bool drawn, warned;
    int64_t began, sent_before, total;
} meter;

static void meter_erase(void)
{
    if (meter.drawn)
        fputs("\r\033[K", stderr);
    meter.drawn = false;
}

static void draw(json_t *status)
{
    json_t *backlog = json_object_get(status, "backlog");
    if (!meter.began)
        meter =
            (struct meter){false, meter.warned, clock_steady(), number_in(status, "bytes_sent"), 0};
    int64_t sent = number_in(status, "bytes_sent") - meter.sent_before;
    meter.total = MAX(MAX(meter.total, number_in(backlog, "bytes")), sent);
    double rate = (double)sent * SECOND / (double)MAX(clock_steady() - meter.began, MILLISECOND);
    g_autofree char *done = text_size(sent), *total = text_size(meter.total),
                    *speed = text_size((int64_t)rate);
    g_autofree char *left =
        rate >= 1 ? text_duration((int64_t)MIN((double)(meter.total - sent) / rate, 1e9) * SECOND)
                  : g_strdup("unknown time");
    fprintf(stderr, "\r%" PRId64 " files to go, %s of %s, %s/s, %s left\033[K",
            number_in(backlog, "files") + number_in(backlog, "steps"), done, total, speed, left);
    meter.drawn = true;
}

static void meter_show(json_t *status)
{
    g_autofree char *problem = shown(status, "problem");
    if (!status || (*problem && !meter.warned))
        meter_erase();
    if (*problem && !meter.warned)
        log_say(LOG_NOTICE, "waiting for the store: %s", problem);
    meter.warned = *problem;
    if (!status)
        meter.began = 0;
    else if (the_client()->wants_progress)
        draw(status);
}

struct client *the_client(void)
{
    static struct client client;
    if (!client.show) {
        client = client_new();
        client.wants_progress = isatty(STDERR_FILENO);
        client.show = meter_show;
    }
    return &client;
}
