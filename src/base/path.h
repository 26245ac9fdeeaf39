/* Paths below a root: no leading or trailing slash, and "" for the root itself. */
#pragma once

#include <stdbool.h>

char *path_join(const char *directory, const char *name);
char *path_parent(const char *path);
const char *path_name(const char *path);
unsigned path_depth(const char *path);

/* Cuts the last name off in place. Returns false when only the root is left. */
bool path_pop(char *path);

/* Whether path is directory or lies below it. */
bool path_within(const char *path, const char *directory);

/* One name of at most 255 bytes that cannot lead elsewhere: not empty, ".", ".." or with "/". */
bool path_name_is_safe(const char *name);

/* Every name of the path is safe. */
bool path_is_safe(const char *path);

/* Equal for all paths that some store takes for one: in spite of their Unicode form, and with
 * path_fold also in spite of letter case. */
char *path_fold_form(const char *path);
char *path_fold(const char *path);

/* For a local path: the absolute one, with symbolic links resolved as far as it exists. */
char *path_resolve(const char *path);
/* The same, but a symbolic link at the very end stays what it is. */
char *path_resolve_parent(const char *path);
