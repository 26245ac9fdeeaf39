#include "journal/told.h"

#include <string.h>

#include "base/acl.h"
#include "base/scope.h"
#include "journal/db.h"
#include "journal/tree.h"
#include "journal/versions.h"

/* So few are cheaper to repeat than to keep track of. */
#define FEW_SUMS 2
#define FEW_XATTR_BYTES 256

static bool has_many_sums(const struct record_version *item)
{
    return item && item->sums && g_bytes_get_size(item->sums) / SUM_SIZE > FEW_SUMS;
}

void told_omit_sums(struct journal *journal, int64_t ino, struct record_version *item)
{
    if (!has_many_sums(item))
        return;
    FOR_ROWS(row, journal,
             "SELECT version, sums FROM told_sums WHERE version = ? "
             "UNION ALL SELECT version, sums FROM told_sums WHERE ino = ? LIMIT 1",
             INT(item->version.id), INT(ino)) {
        g_autoptr(GBytes) earlier = db_bytes(row, 1);
        item->patch = sums_patch_between(db_int(row, 0), earlier, item->sums);
    }
}

static bool has_many_xattrs(const struct record_node *item)
{
    size_t size = 0;
    FOR_EACH(struct xattr, xattr, item->xattrs)
        size += strlen(xattr->name) + g_bytes_get_size(xattr->value);
    return !item->gone && size > FEW_XATTR_BYTES;
}

static GPtrArray *told_xattrs(struct journal *journal, int64_t ino)
{
    GPtrArray *xattrs = xattrs_new();
    FOR_ROWS(row, journal, "SELECT name, value FROM told_xattrs WHERE ino = ?", INT(ino))
        xattrs_add(xattrs, db_text(row, 0), db_bytes(row, 1));
    return xattrs;
}

static GHashTable *by_name(const GPtrArray *xattrs)
{
    GHashTable *table = g_hash_table_new(g_str_hash, g_str_equal);
    FOR_EACH(struct xattr, xattr, xattrs)
        g_hash_table_insert(table, xattr->name, xattr);
    return table;
}

/* The access ACL is always told, since the commit's steps need it. */
void told_omit_xattrs(struct journal *journal, struct record_node *item)
{
    if (!has_many_xattrs(item))
        return;
    g_autoptr(GHashTable) current = by_name(item->xattrs);
    g_autoptr(GPtrArray) earlier = told_xattrs(journal, item->node.ino);
    item->more_xattrs = earlier->len > 0;
    FOR_EACH(struct xattr, told, earlier) {
        struct xattr *xattr = g_hash_table_lookup(current, told->name);
        if (!xattr)
            g_ptr_array_add(item->dropped_xattrs, g_strdup(told->name));
        else if (!g_str_equal(xattr->name, XATTR_ACL_ACCESS))
            xattr->is_told = g_bytes_equal(xattr->value, told->value);
    }
}

/* A journal that has started from a checkpoint has only its tree to go by. */
static void complete_sums(struct journal *journal, struct record_version *item)
{
    g_autoptr(GBytes) earlier = NULL;
    FOR_ROWS(row, journal,
             "SELECT sums FROM told_sums WHERE version = ?1 "
             "UNION ALL SELECT sums FROM contents WHERE id = ?1 AND sums IS NOT NULL LIMIT 1",
             INT(item->patch->base))
        earlier = db_bytes(row, 0);
    if (earlier)
        item->sums = sums_patch_apply(item->patch, earlier, block_count(item->version.size));
}

static void complete_xattrs(struct journal *journal, struct record_node *item)
{
    g_autoptr(GPtrArray) earlier = told_xattrs(journal, item->node.ino);
    if (earlier->len == 0)
        g_ptr_array_extend_and_steal(earlier, xattrs_of(journal, item->node.ino));
    g_autoptr(GHashTable) mentioned = by_name(item->xattrs);
    FOR_EACH(char, name, item->dropped_xattrs)
        g_hash_table_add(mentioned, name);
    FOR_EACH(struct xattr, xattr, earlier)
        if (!g_hash_table_contains(mentioned, xattr->name))
            xattrs_add(item->xattrs, xattr->name, g_bytes_ref(xattr->value));
}

void told_complete(struct journal *journal, const struct record *record)
{
    FOR_EACH(struct record_version, item, record->versions)
        if (item->patch && !item->sums)
            complete_sums(journal, item);
    FOR_EACH(struct record_node, item, record->nodes)
        if (item->more_xattrs)
            complete_xattrs(journal, item);
}

static struct db_value blob_of(GBytes *bytes)
{
    return BLOB(g_bytes_get_data(bytes, NULL) ?: "", g_bytes_get_size(bytes));
}

static void note_sums(struct journal *journal, const struct record *record)
{
    g_autoptr(GHashTable) versions = g_hash_table_new(NULL, NULL);
    FOR_EACH(struct record_version, version, record->versions)
        if (has_many_sums(version))
            g_hash_table_insert(versions, KEY(version->version.id), version);
    bool any = DB_NUMBER(journal, "SELECT 1 FROM told_sums");
    FOR_EACH(struct record_node, item, record->nodes) {
        const struct record_version *version =
            item->gone ? NULL : g_hash_table_lookup(versions, KEY(item->node.version));
        if (version)
            DB_RUN(journal, "REPLACE INTO told_sums VALUES (?, ?, ?)", INT(item->node.ino),
                   INT(item->node.version), blob_of(version->sums));
        else if (any)
            DB_RUN(journal, "DELETE FROM told_sums WHERE ino = ?", INT(item->node.ino));
    }
}

static void note_xattrs(struct journal *journal, const struct record *record)
{
    bool any = DB_NUMBER(journal, "SELECT 1 FROM told_xattrs");
    FOR_EACH(struct record_node, item, record->nodes) {
        if (any)
            DB_RUN(journal, "DELETE FROM told_xattrs WHERE ino = ?", INT(item->node.ino));
        if (has_many_xattrs(item))
            FOR_EACH(struct xattr, xattr, item->xattrs)
                DB_RUN(journal, "REPLACE INTO told_xattrs VALUES (?, ?, ?)", INT(item->node.ino),
                       TEXT(xattr->name), blob_of(xattr->value));
    }
}

void told_note(struct journal *journal, const struct record *record)
{
    note_sums(journal, record);
    note_xattrs(journal, record);
}

void told_forget(struct journal *journal)
{
    DB_RUN(journal, "DELETE FROM told_sums");
    DB_RUN(journal, "DELETE FROM told_xattrs");
}
