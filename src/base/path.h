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

/* A name that leaves no room for the suffix ends in a part of its hash. */
char *path_with_suffix(const char *path, const char *suffix);

/* What a command calls a path in a volume that it reaches without a mount: "volume:", the volume's
 * label, and the path from its root with a slash in front. No system call may get it. */
#define VOLUME_PREFIX "volume:"
char *path_in_volume(const char *label, const char *inside);
/* The label of such a path, or NULL for a local one. `inside` may be NULL. */
char *path_volume_label(const char *path, const char **inside);

/* For a local path: the absolute one, with symbolic links resolved as far as it exists. One in a
 * volume stays as it is. */
char *path_resolve(const char *path);
/* The same, but a symbolic link at the very end stays what it is. */
char *path_resolve_parent(const char *path);
