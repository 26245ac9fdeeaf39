/* Batches and transactions. Each sets the id of its operation once that is applied, whatever error
 * follows; ops/outcomes.h waits for it. See ops/task.h for who calls. */
#pragma once

#include "fs/batch.h"
#include "ops/task.h"

struct change {
    GPtrArray *items;   /* struct batch_item */
    const char *kind;   /* in history; NULL for "apply" */
    const char *about;  /* the path that history gives it; NULL for the root */
    const char *detail; /* in history; for "apply", the key under which it is applied only once */
    int64_t operation;  /* the promotion that it is a part of, or 0 for a new operation */
    const char *name;   /* the key of a new operation, or NULL */
    bool fresh;         /* as in struct batch */
};

struct error *change_apply(const struct task *task, const struct change *change, int64_t *id);

/* fs_begin and fs_abort need no more than fs/batch.h says. This commits a clone together with a
 * batch, of which only the items, the key and `fresh` count. It gives the conflicts, or with
 * `dry_run` all changes of the clone. */
struct error *change_merge(const struct task *task, int64_t clone, const struct change *change,
                           bool dry_run, json_t *changes, int64_t *id);

/* Whoever has missed the answer may ask again: sets *id if the clone was committed before. */
struct error *change_find_merge(const struct task *task, int64_t clone, int64_t *id);

/* Sets "id", "uid", "path" and "began". */
void clone_describe(const struct clone *clone, json_t *object);
/* Appends such an object for each clone in the task's views. A guest gets only their own. */
struct error *clones_list(const struct task *task, json_t *list);
