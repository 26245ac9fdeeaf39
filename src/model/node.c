#include "model/node.h"

struct entry *entry_new(int64_t parent, const char *name, const char *alias, int64_t ino)
{
    struct entry *entry = g_new(struct entry, 1);
    *entry = (struct entry){parent, ino, g_strdup(name), g_strdup(alias)};
    return entry;
}

void entry_free(void *pointer)
{
    struct entry *entry = pointer;
    g_free(entry->name);
    g_free(entry->alias);
    g_free(entry);
}

static void xattr_free(void *pointer)
{
    struct xattr *xattr = pointer;
    g_free(xattr->name);
    g_bytes_unref(xattr->value);
    g_free(xattr);
}

GPtrArray *xattrs_new(void)
{
    return g_ptr_array_new_with_free_func(xattr_free);
}

void xattrs_add(GPtrArray *xattrs, const char *name, GBytes *value)
{
    struct xattr *xattr = g_new(struct xattr, 1);
    *xattr = (struct xattr){g_strdup(name), value};
    g_ptr_array_add(xattrs, xattr);
}
