/* A scratch journal, built from records as they were at some commit. Any thread may call, with no
 * lock held. */
#pragma once

#include "ops/task.h"
#include "remote/player.h"

struct past {
    struct journal *journal; /* read-only unless it says otherwise; NULL after an error */
    char *directory;
};

/* Takes each record from `known` if that has it, and else from the store. Either may be NULL. A
 * commit of 0 takes all that are done. The observer is asked before each whether to go on. */
struct error *past_open(struct journal *known, struct store *store, int64_t commit,
                        const struct task_observer *observer, struct past *past);
/* The same with a stash, by which several replays share the download of a checkpoint. */
struct error *past_open_from(struct journal *known, struct log_source source, int64_t commit,
                             const struct task_observer *observer, struct past *past);
/* Leaves the journal open for more records. Without a replay, it is empty. */
struct error *past_begin(const struct replay *replay, const struct task_observer *observer,
                         struct past *past);
void past_close(struct past *past);
#define AUTO_PAST __attribute__((cleanup(past_close))) struct past

/* The commit that a snapshot's name, a commit's number or a time means. Without the lock. */
struct error *moment_resolve(struct journal *journal, const char *text, int64_t *commit);
/* The same by a store alone. Leaves what it has downloaded in the stash. */
struct error *moment_resolve_on_store(struct store *store, struct stash *stash, const char *text,
                                      int64_t *commit);
