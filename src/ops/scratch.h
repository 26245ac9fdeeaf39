/* The volume's half of telling a source from its copy: see ops/apart.c, and ops/task.h for who
 * calls. A spot is a JSON object with "directory", a key on the store, and "name" if only one name
 * in it counts. */
#pragma once

#include "ops/task.h"

void spots_add(json_t *spots, const char *directory, const char *name);
/* A set of their directories. */
GHashTable *spots_directories(json_t *spots);

/* Gives "spots", where a path lies on the store, and the "original" if it is in a clone; and about
 * the volume: "volume", "store", "follows", "folds", "flat", "caches" and "scratch_prefix". A guest
 * must be able to list all of it. */
struct error *scratch_footprint(const struct task *task, const char *path, json_t *facts);

/* Entries of one name, in some of the spots of a path. */
struct scratch;
struct error *scratch_new(const struct task *task, const char *path, json_t *spots,
                          const char *name, struct scratch **scratch);
/* Also removes the entries that it has made. NULL is fine. */
void scratch_free(struct scratch *scratch);

struct error *scratch_make(struct scratch *scratch);
/* Takes the same spots. Appends those that have the entry: on the store, or for those in `shown`,
 * whose directories are paths, in the tree. */
struct error *scratch_find(struct scratch *scratch, json_t *spots, json_t *shown, json_t *found);
