/* The POSIX rules, on top of the tree and the content. Permissions are the kernel's job.
 *
 * An inode is named by the id of a struct fs_entry. Each such entry that a function hands out
 * counts as one lookup, to be given back with fs_forget. Any thread may call, without any lock.
 * Changes take effect in the order of the calls: see order.h. */
#pragma once

#include <sys/statvfs.h>

#include "adopt/listings.h"
#include "tree/edit.h"

/* The parts that the rules work with. None of these pointers changes while it is open. */
struct fs {
    struct journal *journal;
    struct store *store;
    struct tree *tree;
    struct inodes *inodes;
    struct content *content;
    struct listings *listings;

    /* These are its own. */
    struct overwrites *overwrites;
    struct seals *seals;
    struct files *files;
    struct cursors *cursors;
    struct losses *losses;
    struct presence *presence;
    struct reverts *reverts; /* NULL under on_kill=publish */
    struct pool *hashers;
};

struct fs_entry {
    int64_t id;
    struct node node;
};

struct handle;
struct cursor;

/* Finishes the seals that a crash has interrupted. */
struct error *fs_open(struct tree *tree, struct content *content, struct store *store,
                      struct listings *listings, bool reverts_kills, struct fs **fs);
/* For when the kernel has gone, and has proved that no file was still open: makes up for the
 * releases that it has dropped. */
void fs_release_closed(const struct fs *fs);
/* For when the kernel has gone: writes to files that were not released are left to be set aside.
 * Returns how many of those there are. fs_settle then tells whether a closed file is left too. */
unsigned fs_end_handles(const struct fs *fs);
void fs_close(struct fs *fs);

/* Waits until all files that were released so far are sealed, and other connections to the journal
 * see all changes. Fails while a file cannot be sealed. */
struct error *fs_settle(const struct fs *fs);

/* A missing name gives an entry with id 0. */
struct error *fs_lookup(const struct fs *fs, int64_t parent, const char *name,
                        struct fs_entry *entry);
/* For a file handle: finds an inode that the kernel may have forgotten, or its parent. One that is
 * gone, or lies in a private clone, is ENOENT. */
struct error *fs_lookup_id(const struct fs *fs, int64_t id, bool parent, struct fs_entry *entry);
void fs_forget(const struct fs *fs, int64_t id, uint64_t count);
struct error *fs_getattr(const struct fs *fs, int64_t id, struct node *node);
struct error *fs_readlink(const struct fs *fs, int64_t id, char **target);
/* A path from the root as in base/path.h. */
struct error *fs_path(const struct fs *fs, int64_t id, char **path);
struct error *fs_statfs(const struct fs *fs, struct statvfs *result);

struct new_node {
    uint32_t mode;
    int64_t rdev;
    const char *target; /* of a symbolic link */
    uint32_t umask;     /* counts unless the parent has a default ACL */
};

/* A regular file is opened for writing if `handle` is not NULL. */
struct error *fs_make(const struct fs *fs, const struct actor *actor, int64_t parent,
                      const char *name, const struct new_node *what, struct fs_entry *entry,
                      struct handle **handle);
struct error *fs_link(const struct fs *fs, const struct actor *actor, int64_t id, int64_t parent,
                      const char *name, struct fs_entry *entry);
struct error *fs_remove(const struct fs *fs, const struct actor *actor, int64_t parent,
                        const char *name, bool directory);

/* `flags` as for renameat2. */
struct error *fs_rename(const struct fs *fs, const struct actor *actor, struct tree_name from,
                        struct tree_name to, unsigned flags);

enum fs_change {
    SET_MODE = 1,
    SET_UID = 2,
    SET_GID = 4,
    SET_SIZE = 8,
    SET_ATIME = 16,
    SET_MTIME = 32
};

/* Takes the fields that `changes` names from *node, and leaves the result there. */
struct error *fs_setattr(const struct fs *fs, const struct actor *actor, int64_t id,
                         struct handle *handle, unsigned changes, struct node *node);

/* Computed, and not listed. A file that is being written has no fingerprint. */
#define XATTR_PREFIX "user.stagefs."
#define XATTR_SHA256 XATTR_PREFIX "sha256"
#define XATTR_STATE XATTR_PREFIX "state"

/* A missing attribute gives NULL. */
struct error *fs_getxattr(const struct fs *fs, int64_t id, const char *name, GBytes **value);
/* Names, each with its NUL. */
struct error *fs_listxattr(const struct fs *fs, int64_t id, GBytes **names);
/* A NULL value removes it. `flags` as for setxattr. */
struct error *fs_setxattr(const struct fs *fs, const struct actor *actor, int64_t id,
                          const char *name, GBytes *value, int flags);

/* The kernel enforces ACLs, and base/acl.h says how they share their meaning with the mode. `name`
 * is one of the two attributes. A missing ACL gives NULL. */
struct error *fs_get_acl(const struct fs *fs, int64_t id, const char *name, GBytes **acl);
/* NULL removes it. An access ACL also sets the mode, and clears setgid unless `keep_setgid`. */
struct error *fs_set_acl(const struct fs *fs, const struct actor *actor, int64_t id,
                         const char *name, GBytes *acl, bool keep_setgid);

/* `flags` as for open. After ESTALE, look the path up and open it once more. */
struct error *fs_open_file(const struct fs *fs, const struct actor *actor, int64_t id, int flags,
                           struct handle **handle);
/* *size is the buffer's size, and then the number of bytes read. */
struct error *fs_read(struct handle *handle, void *buffer, size_t *size, int64_t offset);
/* For a new file: the kernel passes this handle's writes straight on. It then neither updates its
 * cache nor takes privileges from the file, so fs_write sees to both. */
void fs_bypass_cache(struct handle *handle);
bool fs_bypasses_cache(const struct handle *handle);
/* A NULL actor is for a mapped page, and stands for whoever opened the handle. Its failure may
 * reach nobody, so it fails the file until its last close, and makes that a lost write. Sets *stale
 * if the kernel must drop the range and the attributes before the write returns. */
struct error *fs_write(struct handle *handle, const struct actor *actor, const void *data,
                       size_t size, int64_t offset, bool *stale);
struct error *fs_fallocate(struct handle *handle, const struct actor *actor, int mode,
                           int64_t offset, int64_t size);
/* A descriptor is being closed. That seals nothing, since it need not be the last. */
struct error *fs_flush(struct handle *handle);

/* With a NULL handle, for a directory. It asks nothing of the store: see volume_fsync. */
struct error *fs_fsync(const struct fs *fs, struct handle *handle);

/* The last descriptor and mapping are gone. Frees the handle, and seals the file if no other handle
 * has written to it. A large file's seal ends later, but before any further change. */
void fs_release(struct handle *handle);

/* Whether it has changed the file since the last seal. */
bool fs_handle_has_written(struct handle *handle);
int64_t fs_handle_inode(const struct handle *handle);
/* It was opened with O_APPEND. */
void fs_note_appending(struct handle *handle);

/* Lists it on the store if that is due, or `lazily` only when it is first read. */
struct error *fs_open_directory(const struct fs *fs, int64_t id, bool lazily,
                                struct cursor **cursor);
/* Offers entries from `offset` on until `take` declines one. `next` is the offset after it. With
 * `count_lookups`, each taken entry but "." and ".." counts as a lookup. */
struct error *fs_read_directory(struct cursor *cursor, int64_t offset, bool count_lookups,
                                bool (*take)(void *context, const char *name,
                                             const struct fs_entry *entry, int64_t next),
                                void *context);
void fs_close_directory(struct cursor *cursor);
/* The open directories, of which an unmount may drop the release. */
struct cursors *cursors_new(void);
void cursors_free(struct cursors *cursors);
