/* Which names are markers: files whose arrival tells direct readers that other files are ready.
 *
 * Pure functions. `globs` are those of the option marker=, each with a newline after it, and may be
 * NULL. The usual markers count without them. */
#pragma once

#include "base/error.h"

/* Of all globs together, in bytes. */
#define MARKER_GLOBS_MAX 4096

enum marker_kind {
    MARKER_NONE,
    MARKER_FLAG,   /* says that its scope is complete as it is, so an old file beside it is wrong */
    MARKER_INDEX,  /* names the files that it needs, so one that is deleted late does no harm */
    MARKER_EITHER, /* a user's own, which lies right in its scope */
};

struct marker {
    enum marker_kind kind;
    int levels;     /* its scope is so many names up from its path */
    bool is_series; /* its glob allows other names beside it */
};

/* Where several globs match, that with the widest scope counts. */
struct marker marker_of(const char *globs, const char *path);
char *marker_scope(const char *path, int levels);
/* Whether a marker in or below this directory can have its scope above it. */
bool markers_reach_into(const char *globs, const char *directory);

/* Appends a glob that a user has given, unless it is there already. */
struct error *marker_globs_add(char **globs, const char *glob);
/* `first`, with as many of the others as fit. */
char *marker_globs_join(const char *first, const char *others);
