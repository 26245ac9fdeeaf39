#include "model/node.h"

#include "base/scope.h"

struct entry *entry_new(int64_t parent, const char *name, const char *alias, int64_t ino)
{
    return NEW(struct entry, parent, ino, g_strdup(name), g_strdup(alias));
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
    g_ptr_array_add(xattrs, NEW(struct xattr, g_strdup(name), value, false));
}
