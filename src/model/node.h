/* Inodes, their names and their extended attributes, as plain values. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#define ROOT_INO 1

/* Numbers from here up are derived from what was found on the store; those below are counted. */
#define FIRST_FOUND_ID (INT64_C(1) << 52)

/* The deepest nesting of directories. */
#define TREE_MAX_DEPTH 4096

struct node {
    int64_t ino;
    uint32_t mode, uid, gid;
    int64_t nlink, rdev, size;
    int64_t atime, mtime, ctime;
    int64_t version; /* 0 unless this is a regular file that has been sealed */
    bool listed;     /* a directory whose names on the store are known */
    int64_t tx;      /* the private clone that it belongs to, or 0 */
};

struct entry {
    int64_t parent, ino;
    char *name;
    char *alias; /* the name on the store, or NULL if it is the same */
};

struct xattr {
    char *name;
    GBytes *value;
    bool is_told; /* an earlier record has this value */
};

/* A new regular file has no content, not even an empty one, until it is first sealed. */
static inline bool node_is_unborn(const struct node *node)
{
    return S_ISREG(node->mode) && !node->version;
}

struct entry *entry_new(int64_t parent, const char *name, const char *alias, int64_t ino);
void entry_free(void *entry);
typedef struct entry entry_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(entry_t, entry_free)

static inline const char *entry_stored_name(const struct entry *entry)
{
    return entry->alias ? entry->alias : entry->name;
}

GPtrArray *xattrs_new(void);
void xattrs_add(GPtrArray *xattrs, const char *name, GBytes *value);
