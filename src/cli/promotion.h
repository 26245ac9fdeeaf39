/* A checked move. Each of its steps looks at what is there first, so it can be run again. */
#pragma once

#include "cli/inventory.h"

/* A plan is a JSON object: "source", "target" and "after" as absolute paths; "items", the source's
 * inventory at the start; "began"; and "replace", "replace_hash" and "keep". */
struct error *promotion_run(struct job *job, json_t *plan);

/* Waits until a path on a stagefs mount has this content on its store. */
struct error *await_safe_copy(const struct job *job, const char *path, json_t *items);

/* Deletes what is left of a source, unless it has changed. */
struct error *delete_source(const struct job *job, const char *source, json_t *items);
