/* When the names that a commit changes were changed on the mount. It is pure, like the planner.
 *
 * A commit has only the difference of two states, so several changes of a name become one step.
 * That is why a name has a first turn and a last one. A path that has no change of its own, such as
 * a tagged one that is gone, goes by its inode, and else counts as TURN_LONG_AGO. */
#pragma once

#include "model/marker.h"
#include "model/name_change.h"
#include "model/place.h"

struct turns *turns_new(const char *globs);
void turns_free(struct turns *turns);
/* A name_change_visitor. Changes come in the order of their turns, or else repeat a name. */
void turns_note(void *turns, const struct name_change *change);

/* Nothing is a marker without turns, or out of sight. */
struct marker turns_marker(const struct turns *turns, const char *path);

/* Both count the changes of the directories above it too. `path` may be NULL for the first. */
int64_t turns_first(const struct turns *turns, const char *path, int64_t ino);
int64_t turns_last(const struct turns *turns, const char *path, int64_t ino);
/* Orders inodes whose names have the same last turn; 0 if nothing does. */
int64_t turns_line(const struct turns *turns, int64_t ino);

/* What has happened to the very name; 0 stands for never. */
struct name_turns {
    int64_t first, last;
    int64_t removed;                                   /* the latest time */
    int64_t filled;                                    /* the first time since then */
    enum name_change_origin origin, origin_of_removal; /* of the latest */
};
struct name_turns turns_of_name(const struct turns *turns, const char *path);

/* The markers that have come with this scope, flags aside; INT64_MAX stands for none. */
struct scope_turns {
    int64_t first;
    int64_t skipped;       /* the first that has been rewritten or removed since */
    int64_t skipped_until; /* the last time that such a thing has happened */
};
struct scope_turns turns_of_scope(const struct turns *turns, const char *scope);
