/* Private clones of directories. They hang under the unlisted name .stagefs in the root, share
 * their content with the original, and are never published. */
#pragma once

#include "journal/tree.h"
#include "model/place.h"

/* The directory that holds them. No counted or derived number is this large. */
#define CLONES_INO (3 * FIRST_FOUND_ID)

struct clone {
    int64_t id;
    char *path;   /* of the original */
    int64_t root; /* the clone's own */
    int64_t began;
    bool temporary; /* it ends with the command that made it */
    uint32_t uid;   /* who has begun it */
    bool pins;      /* its original and the directories above that must keep their names */
};

/* An inode of a clone as it was at first. */
struct clone_origin {
    int64_t origin, ctime, version;
    uint32_t mode, uid, gid;
};

/* The name under which the mount shows it, from the root. */
char *clone_location(int64_t id);

/* Copies a directory's tree, or with an origin of 0 makes an empty one. Sets id, root and began. */
void clone_create(struct journal *journal, struct clone *clone, int64_t origin,
                  const struct node *empty);
/* For snapshots, which are made of the same parts. The copy's inodes are numbered from `id` on, and
 * the last number is returned. */
int64_t clone_copy_tree(struct journal *journal, int64_t id, int64_t origin);
void clones_make_directory(struct journal *journal, int64_t parent, const char *name, int64_t ino);
/* The caller frees the path. */
bool clone_get(struct journal *journal, int64_t id, struct clone *clone);
bool clone_is_of(struct journal *journal, int64_t id, uint32_t uid);
int64_t clones_count_of(struct journal *journal, uint32_t uid);
/* As tree_path, but for a file in a clone it gives the path that a commit would give it. */
char *clone_original_path(struct journal *journal, int64_t ino);
GArray *clone_ids(struct journal *journal);
void clone_make_lasting(struct journal *journal, int64_t id);
/* Unlinks what still belongs to it. */
void clone_drop(struct journal *journal, int64_t id);
void clones_drop_temporary(struct journal *journal);

/* Called before an extended attribute of a clone's inode changes. */
void clone_note_own_xattrs(struct journal *journal, int64_t ino);
/* Whether the inode `other` has another set than the clone's inode had at first. */
bool clone_xattrs_differ(struct journal *journal, int64_t ino, int64_t other, enum xattr_set set);
/* The same for the mode, the owner and the ACLs. */
bool clone_access_differs(struct journal *journal, int64_t ino, const struct node *other);
bool clone_origin_get(struct journal *journal, int64_t ino, struct clone_origin *origin);
/* Names as struct entry: those that the clone has lost, and those that it has gained. A file whose
 * content has changed has lost and gained all its names. */
GPtrArray *clone_lost_names(struct journal *journal, int64_t id);
GPtrArray *clone_gained_names(struct journal *journal, int64_t id);
/* Inodes that were there at first, and have been changed in any way but their content. */
GArray *clone_touched_inodes(struct journal *journal, int64_t id);
/* The names that its directories had at first. */
GPtrArray *clone_first_directories(struct journal *journal, int64_t id);

/* Directories at or below one that were never listed. */
GArray *tree_unlisted_below(struct journal *journal, int64_t directory);

/* The versions that only clones, rescues and deleted files hold and only this machine has, as
 * struct place without a path. */
GPtrArray *nameless_local_content(struct journal *journal);

/* A step of the migration from format 1. */
void clones_migrate(struct journal *journal);
