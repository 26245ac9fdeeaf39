#include "base/scope.h"
#include "journal/db.h"
#include "journal/tree.h"

GBytes *xattr_get(struct journal *journal, int64_t ino, const char *name)
{
    FOR_ROWS(row, journal, "SELECT value FROM xattrs WHERE ino = ? AND name = ?", INT(ino),
             TEXT(name))
        return db_bytes(row, 0);
    return NULL;
}

void xattr_set(struct journal *journal, int64_t ino, const char *name, GBytes *value)
{
    if (value)
        DB_RUN(journal, "REPLACE INTO xattrs VALUES (?, ?, ?)", INT(ino), TEXT(name),
               BLOB(g_bytes_get_data(value, NULL), g_bytes_get_size(value)));
    else
        DB_RUN(journal, "DELETE FROM xattrs WHERE ino = ? AND name = ?", INT(ino), TEXT(name));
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

GPtrArray *xattrs_of(struct journal *journal, int64_t ino)
{
    GPtrArray *xattrs = xattrs_new();
    FOR_ROWS(row, journal, "SELECT name, value FROM xattrs WHERE ino = ?", INT(ino))
        xattrs_add(xattrs, db_text(row, 0), db_bytes(row, 1));
    return xattrs;
}

void xattrs_replace(struct journal *journal, int64_t ino, const GPtrArray *xattrs)
{
    DB_RUN(journal, "DELETE FROM xattrs WHERE ino = ?", INT(ino));
    FOR_EACH(struct xattr, xattr, xattrs)
        xattr_set(journal, ino, xattr->name, xattr->value);
}
