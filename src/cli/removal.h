/* Deleting a source on the strength of a copy: the command remove, and the end of a promotion. */
#pragma once

#include "cli/apart.h"

/* Proves that the store has this content at a location. Checks made since the wall time count. */
struct error *verify_copy(const struct job *job, const struct location *copy, json_t *items,
                          int64_t since);

/* Waits until a path on a stagefs mount has this content on its store. */
struct error *await_safe_copy(const struct job *job, struct tree copy);

/* Deletes what is left of a source whose copy has been verified. A source that has changed stays,
 * with errnum ESTALE. The job is applied once anything is deleted. */
struct error *delete_source(struct job *job, const char *source, struct tree copy);

/* For a source that is gone from its mount: waits until an earlier deletion has reached the store.
 */
struct error *await_deletion(struct job *job, const char *source);

/* A batch whose paths are from the mount's root. The request takes the items. */
json_t *batch_request(const char *kind, const char *about, json_t *items);
void batch_add(json_t *items, const char *op, const char *path, const char *to);
