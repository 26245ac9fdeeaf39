/* What both executors need: outcomes, and telling a step's own work on the store from somebody
 * else's. It keeps no state. Workers call, without the journal's lock. */
#pragma once

#include "publish/checks.h"
#include "publish/steps/conflicts.h"
#include "publish/steps/executor.h"
#include "store/stamp.h"

void step_succeed(struct step *step, const char *stamp, const char *checked);
/* The same with the stamp of what was found, whose content was seen at that tick. */
void step_succeed_as(struct step *step, const struct store_item *found, enum tick tick,
                     const char *checked);
/* Takes the error. */
void step_park(struct step *step, struct error *cause);
/* Makes it pending again. */
void step_reset(struct step *step);

/* May answer from a listing, so it is only for a step that is safe if the answer is out of date. */
struct error *targets_look(const struct attempt *attempt, const char *path,
                           struct store_item *item);

/* Says whether the step's source holds what it should. */
struct error *targets_check_source(const struct attempt *attempt, bool *intact);
/* The slot in the trash for what the step deletes or replaces. The name follows from the commit, so
 * whoever finishes that finds the file again. */
char *targets_slot(const struct attempt *attempt);

/* Makes the step succeed if `found`, at `path`, is its own result. */
struct error *targets_accept_if_ours(const struct attempt *attempt, const char *path,
                                     const struct store_item *found);
/* For a step whose source is gone: it has run before, or it is lost. */
struct error *targets_judge(const struct attempt *attempt);
/* For a move out of sight that has taken somebody else's content along: keeps that, and loses. */
struct error *targets_lose_if_taken_along(const struct attempt *attempt,
                                          const struct store_item *found);
/* Makes a deletion succeed that has nothing to delete. What somebody else has changed or added
 * stays, and the next listing finds it. */
struct error *targets_check_delete(const struct attempt *attempt);
