/* Where on the store the things lie that a path of the tree shows. */
#pragma once

#include "journal/places.h"

/* The place that holds a file's present content under this very name, or NULL. */
struct place *footprint_own_place(struct journal *journal, const char *path);

/* A directory on the store with all its names, or only one name in it. */
struct spot {
    char *directory;
    char *name; /* NULL for all */
};

/* An array of struct spot: the path's own place, which need not exist yet, each directory below
 * it, and the places of what has not been moved there yet or is stored under another link. */
GPtrArray *footprint_of(struct journal *journal, const char *path);
