/* A view is a directory of the volume that a caller has mounted. In a container it may be all that
 * the caller has, and then nothing else may be shown to it or changed by it.
 *
 * Views are an array of paths from the root, and NULL stands for the whole volume. */
#pragma once

#include "journal/events.h"

/* The path may also start with "/", as in an event. NULL is not shown. */
bool views_show(const GPtrArray *views, const char *path);

/* The directories with the clones of what lies in them, or NULL if one of them is the root. Takes
 * the journal's lock. */
struct error *views_of(struct journal *journal, const GPtrArray *directories, GPtrArray **views);

/* For a cause that may name any file: takes its words away, unless the views are whole. */
struct error *views_censor(const GPtrArray *views, struct error *error);
