/* Questions about history. The answers are JSON, as docs/forensics.md describes it, so that a
 * daemon can give them to a command that cannot reach its state directory.
 *
 * Any thread may call, with no lock held. A long answer keeps its journal's lock, so a daemon opens
 * a connection of its own for it. */
#pragma once

#include <jansson.h>

#include "journal/queries.h"
#include "store/store.h"

struct history {
    struct journal *journal;
    struct store *store;    /* for records that the journal lacks; may be NULL */
    const GPtrArray *views; /* see ops/views.h */
    /* Takes one row of a long answer. One that has "warning" is a text for the user instead. */
    void (*emit)(void *context, json_t *row);
    void *context;
};

/* A row for each event. *searched is the last event that an earlier call has looked at, or -1. */
struct error *history_log(const struct history *history, struct event_filter filter,
                          int64_t *searched);
/* A row for each snapshot. */
struct error *history_snapshots(const struct history *history);
/* One commit with its events, steps and failed attempts. By its number it need not be done. */
struct error *history_show(const struct history *history, const char *moment, json_t *result);
/* The data of report.html, with that many of the latest events. */
struct error *history_report(const struct history *history, int64_t most_events, json_t *result);
