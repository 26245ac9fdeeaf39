/* The model of a tree, and what a mount is seen to hold. A tree is a plain value. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#define TREE_CAPACITY 128

/* Contents and paths are interned, so equal ones are the same pointer. This takes the bytes. */
GBytes *bytes_intern(GBytes *bytes);
/* The same for bytes that will be asked about again. */
GBytes *bytes_intern_often(GBytes *bytes);
GBytes *bytes_of_text(const char *text);
/* Noise that depends on `fill` alone. */
GBytes *bytes_of_noise(int64_t fill, size_t size);
/* The base, cut or padded with zeros to `size`, with the patch over it. The patch may be NULL. */
GBytes *bytes_patched(GBytes *base, size_t size, GBytes *patch, size_t offset);
const char *path_below(const char *directory, const char *name);
const char *path_above(const char *path);

/* The model's ACLs name one user. An access ACL is a number with these octal digits: 1, that user's
 * rights and the owning group's. A default ACL has the three of a mode after them. 0 is none. */
#define ACL_USER_RIGHTS(acl) ((acl) >> 3 & 7)
#define ACL_GROUP_RIGHTS(acl) ((acl)&7)
#define ACL_OF_DEFAULT(acl) ((acl) >> 9)

/* One name. All names of an inode have the same attributes. */
struct name {
    const char *path;
    int64_t inode;
    int64_t mode;
    GBytes *data;  /* of a file once it is sealed, or the target of a symbolic link */
    GBytes *note;  /* an extended attribute, or NULL */
    int64_t mtime; /* in the model, 0 unless it was set */
    int64_t
        seal; /* in the model: is new for each seal, and grows with the time of the last write */
    int64_t acl, default_acl;
    /* On a mount. `data` is NULL if the file was not read, or could not be. */
    int64_t size, links, read_error;
};

struct model_tree {
    unsigned count;
    int64_t default_acl;              /* of its root */
    struct name names[TREE_CAPACITY]; /* by path, without the root */
};

#define EACH_NAME(name, tree)                                                                      \
    for (__typeof__(&(tree)->names[0]) name = (tree)->names; name < (tree)->names + (tree)->count; \
         name++)

int64_t model_new_number(void);
struct model_tree *model_new_tree(void);
struct name *model_find(const struct model_tree *tree, const char *path);
struct name *model_find_inode(const struct model_tree *tree, int64_t inode);
bool model_is_directory(const struct model_tree *tree, const char *path);
bool model_is_file(const struct model_tree *tree, const char *path);
unsigned model_count_links(const struct model_tree *tree, int64_t inode);
int64_t model_default_acl(const struct model_tree *tree, const char *directory);
/* Replaces what has that path. */
void model_put(struct model_tree *tree, struct name name);
/* Gives all names of its inode these attributes. */
void model_update(struct model_tree *tree, struct name name);
/* Also what lies below. */
void model_drop(struct model_tree *tree, const char *path);
/* Puts what is at and below `from` in the source at `to`, with the same inodes or with new ones.
 * Files that were never sealed are not copied to new inodes. */
void model_graft(struct model_tree *tree, const char *to, const struct model_tree *source,
                 const char *from, bool new_inodes);

/* These return an errno, and then have changed nothing. `flags` as for renameat2. */
int model_add(struct model_tree *tree, struct name name);
/* The parent's default ACL narrows the mode, or else a umask of 022. */
int model_make(struct model_tree *tree, const char *path, uint32_t mode, GBytes *data);
int model_remove(struct model_tree *tree, const char *path, bool recursive);
int model_rename(struct model_tree *tree, const char *from, const char *to, unsigned flags);

/* One line of a batch, as "verb:path" or "verb:path:to". */
int model_do_line(struct model_tree *tree, const char *line);

/* NULL if what was found is as expected; else one line for each name that differs. Contents in
 * `destroyed`, which may be NULL, need not be readable. */
char *model_compare(const struct model_tree *expected, const struct model_tree *found,
                    GHashTable *destroyed);
const char *bytes_describe(GBytes *bytes);
