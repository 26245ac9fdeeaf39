/* Fixes which version of its source a promotion means. See ops/promotion.h for the plan, and
 * ops/job.h for who calls. */
#pragma once

#include "ops/job.h"

/* What the options demand of the source, as a plan's "expected". Texts are as they were typed, and
 * each argument may be NULL. Free the result after an error too. */
struct error *promotion_expect(const char *sha256, const char *size, const char *mtime,
                               json_t *manifest, json_t **expected);
struct error *promotion_put_hash(json_t *object, const char *key, const char *text);

/* That of an operation in a reply, or NULL. */
json_t *plan_of(json_t *operation);
/* The latest promotion with a key, or the one with an id, as in a reply; both NULL for none. */
struct error *promotion_find(const struct job *job, int64_t id, const char *key, json_t **operation,
                             json_t **plan);

/* Hashes the source, checks it against "expected" and any glance in "items", and sets "items" and
 * what follows from the "earlier" run. The job is applied if that run has applied this very
 * promotion, and is not done. */
struct error *promotion_take_source(struct job *job, json_t *plan);

/* Whether the plan's "source" or "after" was on a stagefs mount. */
bool plan_is_on_volume(json_t *plan, const char *key);
