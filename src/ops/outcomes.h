/* Keeps operations in the journal, and tells how far they are. See ops/task.h for who calls. */
#pragma once

#include "ops/task.h"

/* By id, or with an id of 0 the latest that has the key. ERROR_NOT_FOUND if there is none within
 * the task's views. */
struct error *outcome_find(const struct task *task, int64_t id, const char *key,
                           struct operation *operation);

/* Stores an operation that has yet to be applied, and gives it its id. */
struct error *outcome_begin(const struct task *task, struct operation *operation);
/* Stores how a promotion has ended. Once it is applied, all that it can still become is done or
 * incomplete. If it has no fingerprint yet, it takes that of `plan`, which may be NULL. */
struct error *outcome_end(const struct task *task, int64_t id, const char *outcome,
                          const char *cause, json_t *plan);
/* The same between two copies of a plan: see ops/promotion.h. Returns whether there was any. */
bool plan_take_fingerprint(json_t *plan, json_t *from);

/* Reads an operation again, and gives what keeps its changes from the store: ERROR_IN_PROGRESS, a
 * refusal or ERROR_LOST, which is for good. If the journal fails, the operation is left empty. */
struct error *outcome_check(const struct task *task, struct operation *operation);
/* The same after waiting. Files that are parked for reasons of their own do not hold it up. */
struct error *outcome_await(const struct task *task, struct operation *operation);
