/* Locks among commands, which may share no namespace. Each ends with its process. */
#pragma once

#include "ops/job.h"

/* Each waits until no other process has the name, for as long as the job may. The first is kept by
 * the volume's daemon. */
struct error *lock_on_volume(const struct job *job, const struct location *volume, const char *name,
                             struct hold **hold);
/* For one name in a local directory. Closing *lock frees it. */
struct error *lock_local_name(const struct job *job, const char *path, int *lock);

/* A mark on a number in a directory lasts until the descriptor is closed, and excludes nobody. The
 * first returns the descriptor, or -1 with errno. The second asks about all other descriptors. */
int directory_mark(const char *directory, int64_t number);
bool directory_is_marked(int directory, int64_t number);
