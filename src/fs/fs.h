/* The POSIX rules, on top of the journal and the content. Permissions are the kernel's job.
 *
 * An inode is named by the id of a struct fs_entry. Each such entry that a function hands out
 * counts as one lookup, to be given back with fs_forget. No function takes the journal's lock from
 * its caller, unless it says so. */
#pragma once

#include <sys/statvfs.h>

#include "content/content.h"
#include "journal/events.h"
#include "journal/tree.h"

struct fs_options {
    bool read_only;
    int64_t refresh;  /* how old a directory's listing may get */
    int64_t patience; /* how long an operation waits for a store that makes no progress */
    bool refuse_outside;
    bool past; /* the tree is that of an earlier commit, which no listing can tell about */
};

struct fs_hooks {
    /* Proves that the store is still this volume, before a listing is believed. `recent` accepts a
     * proof of the last few seconds. */
    struct error *(*confirm_volume)(void *context, bool recent);
    /* What fsync of a file, or with 0 of a directory, needs from the store. */
    struct error *(*sync_store)(void *context, int64_t ino);
    void *context;
};

/* Told of what the kernel may have cached and must drop: a name in the directory `id`, or with a
 * NULL name the inode. Called under the journal's lock. */
struct fs_listener {
    void (*stale)(void *context, int64_t id, const char *name);
    /* These two are called without it. Until as many calls with false, no name is cached. */
    void (*stop_caching)(void *context, bool stop);
    void (*await_dropped)(void *context);
    void *context;
};

struct fs_entry {
    int64_t id;
    struct node node;
};

struct fs;
struct handle;
struct cursor;

struct error *fs_open(struct journal *journal, struct content *content, struct store *store,
                      const struct fs_options *options, struct fs **fs);
/* For when the kernel has gone: files that were closed count, and writes to files that are still
 * open are left to be set aside. Returns how many of those there are. */
unsigned fs_end_handles(struct fs *fs);
/* Ends background work. */
void fs_stop(struct fs *fs);
void fs_close(struct fs *fs);
void fs_set_hooks(struct fs *fs, struct fs_hooks hooks);
void fs_set_listener(struct fs *fs, struct fs_listener listener);
const struct fs_options *fs_options(const struct fs *fs);

/* From now on changes fail with EROFS, and fsync with EIO. Called with the journal's lock. */
void fs_freeze(struct fs *fs);

/* For a cut, with the journal's lock, which it may give up meanwhile: returns true once no close
 * is undecided. That holds until the lock is released. */
bool fs_settle_closes(struct fs *fs);
/* Deletes unlinked inodes that the kernel has forgotten. With the journal's lock, which a follower
 * may give up meanwhile. */
void fs_sweep(struct fs *fs);
/* Lists directories that were never listed. */
struct error *fs_list(struct fs *fs, const int64_t *directories, size_t count);
/* Makes the next visit to any directory list it again. With the journal's lock. */
void fs_distrust_listings(struct fs *fs);

/* A missing name gives an entry with id 0. */
struct error *fs_lookup(struct fs *fs, int64_t parent, const char *name, struct fs_entry *entry);
void fs_forget(struct fs *fs, int64_t id, uint64_t count);
struct error *fs_getattr(struct fs *fs, int64_t id, struct node *node);
struct error *fs_readlink(struct fs *fs, int64_t id, char **target);
/* A path from the root as in base/path.h. */
struct error *fs_path(struct fs *fs, int64_t id, char **path);
struct error *fs_statfs(struct fs *fs, struct statvfs *result);

struct new_node {
    uint32_t mode;
    int64_t rdev;
    const char *target; /* of a symbolic link */
    uint32_t umask;     /* counts unless the parent has a default ACL */
};

/* A regular file is opened for writing if `handle` is not NULL. */
struct error *fs_make(struct fs *fs, const struct actor *actor, int64_t parent, const char *name,
                      const struct new_node *what, struct fs_entry *entry, struct handle **handle);
struct error *fs_link(struct fs *fs, const struct actor *actor, int64_t id, int64_t parent,
                      const char *name, struct fs_entry *entry);
struct error *fs_remove(struct fs *fs, const struct actor *actor, int64_t parent, const char *name,
                        bool directory);

struct fs_name {
    int64_t parent;
    const char *name;
};

/* `flags` as for renameat2. */
struct error *fs_rename(struct fs *fs, const struct actor *actor, struct fs_name from,
                        struct fs_name to, unsigned flags);

enum fs_change {
    SET_MODE = 1,
    SET_UID = 2,
    SET_GID = 4,
    SET_SIZE = 8,
    SET_ATIME = 16,
    SET_MTIME = 32
};

/* Takes the fields that `changes` names from *node, and leaves the result there. */
struct error *fs_setattr(struct fs *fs, const struct actor *actor, int64_t id,
                         struct handle *handle, unsigned changes, struct node *node);

/* Computed, and not listed. A file that is being written has no fingerprint. */
#define XATTR_PREFIX "user.stagefs."
#define XATTR_SHA256 XATTR_PREFIX "sha256"
#define XATTR_STATE XATTR_PREFIX "state"

/* A missing attribute gives NULL. */
struct error *fs_getxattr(struct fs *fs, int64_t id, const char *name, GBytes **value);
/* Names, each with its NUL. */
struct error *fs_listxattr(struct fs *fs, int64_t id, GBytes **names);
/* A NULL value removes it. `flags` as for setxattr. */
struct error *fs_setxattr(struct fs *fs, const struct actor *actor, int64_t id, const char *name,
                          GBytes *value, int flags);

/* `flags` as for open. */
struct error *fs_open_file(struct fs *fs, const struct actor *actor, int64_t id, int flags,
                           struct handle **handle);
/* *size is the buffer's size, and then the number of bytes read. */
struct error *fs_read(struct handle *handle, void *buffer, size_t *size, int64_t offset);
/* For a new file: the kernel passes this handle's writes straight on. It then neither updates its
 * cache nor takes privileges from the file, so fs_write sees to both. */
void fs_bypass_cache(struct handle *handle);
/* Here a NULL actor stands for whoever opened the handle. Sets *stale if the kernel must drop the
 * range and the attributes before the write returns. */
struct error *fs_write(struct handle *handle, const struct actor *actor, const void *data,
                       size_t size, int64_t offset, bool *stale);
struct error *fs_fallocate(struct handle *handle, const struct actor *actor, int mode,
                           int64_t offset, int64_t size);
/* Whether a process, or if asked one of its children, has the inode open for writing. */
typedef bool fs_still_writes(void *context, uint32_t pid, bool children, int64_t ino);

/* A descriptor is being closed. `still_writes` may be NULL. */
struct error *fs_flush(struct handle *handle, fs_still_writes *still_writes, void *context);
/* With a NULL handle, for a directory. */
struct error *fs_fsync(struct fs *fs, struct handle *handle);
/* The last descriptor and mapping are gone. Frees the handle. */
void fs_release(struct handle *handle);

struct error *fs_open_directory(struct fs *fs, int64_t id, struct cursor **cursor);
/* Offers entries from `offset` on until `take` declines one. `next` is the offset after it. With
 * `count_lookups`, each taken entry but "." and ".." counts as a lookup. */
struct error *fs_read_directory(struct cursor *cursor, int64_t offset, bool count_lookups,
                                bool (*take)(void *context, const char *name,
                                             const struct fs_entry *entry, int64_t next),
                                void *context);
void fs_close_directory(struct cursor *cursor);
