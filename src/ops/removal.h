/* The command remove, and what a promotion shares with it. */
#pragma once

#include "ops/apart.h"

/* Proves that the store has this content at a location. Checks made since the wall time count. */
struct error *verify_copy(const struct job *job, const struct location *copy, json_t *items,
                          int64_t since);

/* Waits until a path on a stagefs mount has this content on its store. If the items are `partial`,
 * it may have more. */
struct error *await_safe_copy(const struct job *job, struct tree copy, bool partial);

#define ASSUME_CLOSED_OPTION(variable)                                                             \
    FLAG_OPTION("assume-closed", variable,                                                         \
                "Delete a source even if the kernel will not say whether it is being written")

/* A batch whose paths are from the mount's root. The request takes the items. */
json_t *batch_request(const char *kind, const char *about, json_t *items);
void batch_add(json_t *items, const char *op, const char *path, const char *to);
