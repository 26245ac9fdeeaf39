/* Asks the store whether the copies of an interrupted move are still there, many at once.
 * A copy that has gone leaves the mirror, and the next commit makes it again.
 *
 * Adds to the writer's follow-ups. Called without the journal's lock, unless a function says so. */
#pragma once

#include "publish/cut.h"
#include "publish/parts.h"

/* With the journal's lock, as is the next. Whether a file with a name has this content now.
 * Markers do not count: they are copied last, and one that waits has its content in the attic. */
bool source_is_current(struct journal *journal, const struct place *source);
/* Whether it is still wanted, and nobody has seen it since the latest interruption. */
bool copy_needs_look(const struct publish_parts *parts, const struct place *copy);

struct error *copy_look(const struct publish_parts *parts, const struct place *copy,
                        bool *is_missing);

struct copy_check {
    struct place *source, *copy;
    bool is_missing;
};

/* Checks of one kind, of which ROWS_AT_ONCE run side by side. */
typedef struct copy_batch {
    const struct publish_parts *parts;
    struct error *(*look)(const struct publish_parts *parts, struct copy_check *check);
    void (*hold_back)(void *context, const struct copy_check *failed); /* on the caller's thread */
    void *context;
    size_t count;
    struct copy_check checks[ROWS_AT_ONCE];
} copy_batch_t;

/* Runs the batch if that fills it. The places stay the caller's. */
struct error *copy_batch_add(struct copy_batch *batch, const struct place *source,
                             const struct place *copy);
struct error *copy_batch_run(struct copy_batch *batch);
void copy_batch_clear(struct copy_batch *batch);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(copy_batch_t, copy_batch_clear)
