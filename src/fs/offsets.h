/* The names that a reader of a directory has been given, by their position, so that it can go on
 * after any of them. Few are in memory. Only one thread at a time may call. */
#pragma once

#include "base/error.h"

/* Many go to a file in `directory`: see base/shelf.h. */
struct offsets *offsets_new(const char *directory);
void offsets_free(struct offsets *offsets);

size_t offsets_count(const struct offsets *offsets);
/* The name stays valid until the next call. */
struct error *offsets_get(struct offsets *offsets, size_t index, const char **name);
/* `index` is at most the count. */
struct error *offsets_set(struct offsets *offsets, size_t index, const char *name);
