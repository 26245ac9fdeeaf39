/* Works out from a version's bases and extents where each of its bytes comes from, and remembers
 * that for a few versions. Any thread calls it, in a transaction, whose lock guards it. */
#pragma once

#include "content/layout.h"

struct layers *layers_new(struct journal *journal);
void layers_free(struct layers *layers);

/* A layout of versions that hold their own bytes, or NULL if the version is gone. */
GArray *layers_resolve(struct layers *layers, int64_t id, int64_t start, int64_t size);
