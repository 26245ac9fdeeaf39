/* An inode's extended attributes: see tree.h. */
#include <string.h>
#include <xxhash.h>

#include "base/acl.h"
#include "base/scope.h"
#include "journal/db.h"
#include "journal/former.h"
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
    former_keep_node(journal, ino);
    if (value)
        DB_RUN(journal, "REPLACE INTO xattrs VALUES (?, ?, ?)", INT(ino), TEXT(name),
               BLOB(g_bytes_get_data(value, NULL), g_bytes_get_size(value)));
    else
        DB_RUN(journal, "DELETE FROM xattrs WHERE ino = ? AND name = ?", INT(ino), TEXT(name));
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
    former_keep_node(journal, ino);
    DB_RUN(journal, "DELETE FROM xattrs WHERE ino = ?", INT(ino));
    FOR_EACH(struct xattr, xattr, xattrs)
        xattr_set(journal, ino, xattr->name, xattr->value);
}

static bool is_in_set(const struct xattr *xattr, enum xattr_set set)
{
    return acl_is_name(xattr->name) == (set == XATTRS_ACLS);
}

uint64_t xattrs_fingerprint(struct journal *journal, int64_t ino, enum xattr_set set)
{
    g_autoptr(GPtrArray) xattrs = xattrs_of(journal, ino);
    uint64_t sum = 0;
    FOR_EACH(struct xattr, xattr, xattrs)
        if (is_in_set(xattr, set))
            sum += XXH3_64bits_withSeed(g_bytes_get_data(xattr->value, NULL),
                                        g_bytes_get_size(xattr->value),
                                        XXH3_64bits(xattr->name, strlen(xattr->name)));
    return sum;
}

void xattrs_copy(struct journal *journal, int64_t from, int64_t to, enum xattr_set set)
{
    g_autoptr(GPtrArray) old = xattrs_of(journal, to), wanted = xattrs_of(journal, from);
    FOR_EACH(struct xattr, xattr, old)
        if (is_in_set(xattr, set))
            xattr_set(journal, to, xattr->name, NULL);
    FOR_EACH(struct xattr, xattr, wanted)
        if (is_in_set(xattr, set))
            xattr_set(journal, to, xattr->name, xattr->value);
}
