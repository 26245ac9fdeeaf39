/* What both executors need: outcomes, and telling a step's own work on the store from somebody
 * else's. Owns the listing cache. Workers call, without the journal's lock. */
#pragma once

#include "publish/steps/executor.h"
#include "publish/steps/listing_cache.h"
#include "store/stamp.h"

void step_succeed(struct step *step, const char *stamp, const char *checked);
/* The same with the stamp of what was found, whose content was seen at that tick. */
void step_succeed_as(struct step *step, const struct store_item *found, enum tick tick,
                     const char *checked);
/* Takes the error. */
void step_park(struct step *step, struct error *cause);
/* Makes it pending again. */
void step_reset(struct step *step);

struct targets *targets_new(struct remote *remote, struct content *content,
                            const struct conflicts *conflicts);
void targets_free(struct targets *targets);
struct listing_cache *targets_listings(const struct targets *targets);

/* May answer from a listing, so it is only for a step that is safe if the answer is out of date. */
struct error *targets_look(const struct targets *targets, const struct attempt *attempt,
                           const char *path, struct store_item *item);
/* As place_recognise. */
struct error *targets_recognise(const struct targets *targets, struct place *place,
                                const char *path, const struct store_item *found);
/* Looks at a place itself, and says whether it holds what it should. */
struct error *targets_find(const struct targets *targets, struct place *place,
                           struct store_item *found, bool *matches);

/* Makes the step succeed if `found`, at `path`, is its own result. */
struct error *targets_accept_if_ours(const struct targets *targets, const struct attempt *attempt,
                                     const char *path, const struct store_item *found);
/* For a step whose source is gone: it has run before, or it is lost. */
struct error *targets_judge(const struct targets *targets, const struct attempt *attempt);
/* For a move out of sight that has taken somebody else's content along: keeps that, and loses. */
struct error *targets_lose_if_taken_along(const struct targets *targets, struct step *step,
                                          const struct store_item *found);
/* Makes a deletion succeed that has nothing to delete. What somebody else has changed or added
 * stays, and the next listing finds it. */
struct error *targets_check_delete(const struct targets *targets, const struct attempt *attempt);
