/* Questions about history. The answers are JSON, as docs/forensics.md describes it, so that a
 * daemon can give them to a command that cannot reach its state directory.
 *
 * Any thread may call, with no lock held. A long answer keeps its journal's lock, so a daemon opens
 * a connection of its own for it. */
#pragma once

#include "ops/task.h"

struct history {
    struct journal *journal;
    struct store *store;    /* for records that the journal lacks; may be NULL */
    const GPtrArray *views; /* see ops/views.h */
    /* Is told the rows of a long answer. One that has "warning" is a text for the user instead. */
    const struct task_observer *observer;
    struct stash *stash; /* with the checkpoint that the journal began with; may be NULL */
};

/* The question's "what" is "log", "snapshots", "show", "report", "manifest", "diff" or "changes".
 * The caller has checked that its "path" is in the views. */
struct error *history_answer(const struct history *history, json_t *query, json_t *reply);
