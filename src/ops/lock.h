/* Locks among the commands of one machine. A socket's name is a lock that ends with its process. */
#pragma once

#include "cli/operation.h"

/* Waits until no other process has the name, for as long as the job may. Closing *lock frees it. */
struct error *lock_take(const struct job *job, const char *name, int *lock);
