/* The command remove, and what a promotion shares with it. */
#pragma once

#include "ops/apart.h"

/* Proves that the store has this content at a location. Checks made since the wall time count. */
struct error *verify_copy(const struct job *job, const struct location *copy, json_t *items,
                          int64_t since);

/* Waits until a path on a stagefs mount has this content on its store. If the items are `partial`,
 * it may have more. If `source`, unless NULL, changes meanwhile, that is ERROR_SOURCE_CHANGED. */
struct error *await_safe_copy(const struct job *job, struct tree copy, const char *source,
                              bool partial);

/* Deletes a file or a tree once its copy is on a store. The paths are absolute. `assume_closed` is
 * as in struct deletion. */
struct error *remove_after(struct job *job, const char *file, const char *after,
                           bool assume_closed);

/* A batch whose paths are from the mount's root. The request takes the items. */
json_t *batch_request(const char *kind, const char *about, json_t *items);
void batch_add(json_t *items, const char *op, const char *path, const char *to);
