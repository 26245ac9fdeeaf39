/* Whose an operation or a clone is, and what a guest may hear about it. Each takes the journal's
 * lock. See ops/task.h for who calls. */
#pragma once

#include "ops/task.h"

/* Gives an id for an operation of the task's user. It fails unless they may give a file that path.
 */
struct error *operation_reserve(const struct task *task, const char *target, int64_t *id);

/* As outcome_find, but a guest finds only their own. Sets *foreign if another user has begun it. */
struct error *operation_find_own(const struct task *task, int64_t id, const char *key,
                                 struct operation *operation, bool *foreign);

/* A guest cannot declare finished what has yet to be published, since other changes may have to
 * wait with it. */
struct error *check_may_end(const struct task *task, const struct operation *operation,
                            const char *outcome);

/* A guest has only their own clones. */
struct error *check_own_clone(const struct task *task, int64_t id);

/* The cause of a delay may name any file that an operation has changed or moved, or that lies at or
 * below a path. These reword it, unless the guest can list all of those. */
struct error *operation_censor(const struct task *task, int64_t id, struct error *cause);
struct error *path_censor(const struct task *task, const char *path, struct error *cause);

/* Whether a lock that the owner asks for is that of a guest's promotion, whose work they wait for.
 */
bool lock_is_of_guest(struct journal *journal, const char *name, uint32_t *uid);
