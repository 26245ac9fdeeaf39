#include "journal/tree.h"

#include "base/path.h"
#include "base/scope.h"
#include "journal/changed_names.h"
#include "journal/db.h"
#include "journal/former.h"
#include "journal/rows.h"
#include "journal/versions.h"

static bool read_node(struct journal *journal, int64_t ino, struct node *node)
{
    FOR_ROWS(row, journal,
             "SELECT mode, uid, gid, nlink, rdev, size, atime, mtime, ctime, version, listed, tx "
             "FROM nodes WHERE ino = ?",
             INT(ino)) {
        *node = (struct node){ino,
                              db_int(row, 0),
                              db_int(row, 1),
                              db_int(row, 2),
                              db_int(row, 3),
                              db_int(row, 4),
                              db_int(row, 5),
                              db_int(row, 6),
                              db_int(row, 7),
                              db_int(row, 8),
                              db_int(row, 9),
                              db_int(row, 10),
                              db_int(row, 11)};
        return true;
    }
    *node = (struct node){0};
    return false;
}

bool node_get(struct journal *journal, int64_t ino, struct node *node)
{
    struct node *known = rows_node(journal, ino);
    if (known && known->ino == ino)
        *node = *known;
    else if (read_node(journal, ino, node) && known)
        *known = *node;
    return node->ino != 0;
}

#define SET_PLAIN                                                                                  \
    "SET mode = ?2, uid = ?3, gid = ?4, rdev = ?5, atime = ?6, mtime = ?7, ctime = ?8, "           \
    "size = ?9, listed = ?10 "
#define PLAIN_VALUES(node)                                                                         \
    INT((node)->ino), INT((node)->mode), INT((node)->uid), INT((node)->gid), INT((node)->rdev),    \
        INT((node)->atime), INT((node)->mtime), INT((node)->ctime), INT((node)->size),             \
        INT((node)->listed)

static bool has_same_plain_values(const struct node *a, const struct node *b)
{
    return a->ctime == b->ctime && a->mtime == b->mtime && a->atime == b->atime &&
           a->mode == b->mode && a->uid == b->uid && a->gid == b->gid && a->rdev == b->rdev &&
           a->size == b->size && a->listed == b->listed;
}

/* SQLite looks after every index and trigger of a column that is set, even to the same value. */
static void write_node(struct journal *journal, const struct node *node, const struct node *old)
{
    if (!old || old->nlink != node->nlink || old->tx != node->tx)
        DB_RUN(
            journal,
            "INSERT OR FAIL INTO nodes VALUES (?1, ?2, ?3, ?4, ?12, ?5, ?6, ?7, ?8, ?9, ?11, ?10, "
            "?13, NULL) ON CONFLICT DO UPDATE " SET_PLAIN ", version = ?11, nlink = ?12, tx = ?13",
            PLAIN_VALUES(node), ID(node->version), INT(node->nlink), ID(node->tx));
    else if (old->version != node->version)
        DB_RUN(journal, "UPDATE OR FAIL nodes " SET_PLAIN ", version = ?11 WHERE ino = ?1",
               PLAIN_VALUES(node), ID(node->version));
    else if (!has_same_plain_values(old, node))
        DB_RUN(journal, "UPDATE nodes " SET_PLAIN "WHERE ino = ?1", PLAIN_VALUES(node));
}

void node_put(struct journal *journal, const struct node *node)
{
    former_keep_node(journal, node->ino);
    struct node *known = rows_node(journal, node->ino);
    write_node(journal, node, known && known->ino == node->ino ? known : NULL);
    if (known)
        *known = *node;
    version_note_counted(journal, node->version);
}

void node_delete(struct journal *journal, int64_t ino)
{
    DB_RUN(journal, "DELETE FROM nodes WHERE ino = ?", INT(ino));
}

char *node_target(struct journal *journal, int64_t ino)
{
    return DB_TEXT(journal, "SELECT target FROM nodes WHERE ino = ?", INT(ino));
}

void node_set_target(struct journal *journal, int64_t ino, const char *target)
{
    former_keep_node(journal, ino);
    DB_RUN(journal, "UPDATE nodes SET target = ? WHERE ino = ?", TEXT(target), INT(ino));
}

GArray *nodes_unlinked(struct journal *journal)
{
    return DB_NUMBERS(journal, "SELECT ino FROM nodes WHERE nlink = 0");
}

int64_t entry_find(struct journal *journal, int64_t parent, const char *name)
{
    return DB_NUMBER(journal, "SELECT ino FROM entries WHERE parent = ? AND name = ?", INT(parent),
                     TEXT(name));
}

char *entry_name_for_stored(struct journal *journal, int64_t parent, const char *stored)
{
    return DB_TEXT(journal,
                   "SELECT name FROM entries WHERE parent = ?1 AND name = ?2 AND alias IS NULL "
                   "UNION ALL SELECT name FROM entries INDEXED BY entries_by_alias "
                   "WHERE parent = ?1 AND alias = ?2",
                   INT(parent), TEXT(stored));
}

void entry_put(struct journal *journal, const struct entry *entry, bool folding)
{
    changed_names_note_arrival(journal, entry);
    entry_put_recorded(journal, entry, folding);
}

void entry_put_recorded(struct journal *journal, const struct entry *entry, bool folding)
{
    g_autofree char *fold = folding ? path_fold(entry_stored_name(entry)) : NULL;
    if (g_str_equal(entry->name, ".stagefs"))
        db_forget(journal, CACHE_NONE_NESTED);
    former_keep_name(journal, entry->parent, entry->name, entry->ino);
    DB_RUN(journal, "REPLACE INTO entries VALUES (?, ?, ?, ?, ?)", INT(entry->parent),
           TEXT(entry->name), INT(entry->ino), TEXT(entry->alias), TEXT(fold));
}

static void fold_name(sqlite3_context *call, G_GNUC_UNUSED int count, sqlite3_value **values)
{
    sqlite3_result_text(call, path_fold((const char *)sqlite3_value_text(*values)), -1, g_free);
}

void tree_add_functions(struct journal *journal)
{
    sqlite3_create_function(db_handle(journal), "fold_name", 1, SQLITE_UTF8, NULL, fold_name, NULL,
                            NULL);
}

void entries_fold_all(struct journal *journal)
{
    DB_RUN(journal, "UPDATE entries SET fold = fold_name(coalesce(alias, name)) "
                    "WHERE (SELECT mode >> 12 IN (4, 8) FROM nodes WHERE ino = entries.ino)");
}

/* A directory's path is cached only if its parent's is, so an uncached one has none below it. */
static void forget_paths_through(struct journal *journal, int64_t ino)
{
    GHashTable *paths = db_paths_by_number(journal, CACHE_TREE_PATHS);
    if (g_hash_table_contains(paths, KEY(ino)) || g_hash_table_contains(paths, KEY(-ino)))
        g_hash_table_remove_all(paths);
}

void entry_delete(struct journal *journal, int64_t parent, const char *name)
{
    changed_names_note_departure(journal, parent, name);
    entry_delete_recorded(journal, parent, name);
}

void entry_delete_recorded(struct journal *journal, int64_t parent, const char *name)
{
    forget_paths_through(journal, entry_find(journal, parent, name));
    former_keep_name(journal, parent, name, 0);
    DB_RUN(journal, "DELETE FROM entries WHERE parent = ? AND name = ?", INT(parent), TEXT(name));
}

GPtrArray *entries_from(struct journal *journal, sqlite3_stmt *row)
{
    GPtrArray *entries = g_ptr_array_new_with_free_func(entry_free);
    while (db_next(journal, row))
        g_ptr_array_add(
            entries, entry_new(db_int(row, 0), db_text(row, 1), db_text(row, 2), db_int(row, 3)));
    return entries;
}

#define SELECT_ENTRIES "SELECT parent, name, alias, ino FROM entries "

GPtrArray *entries_of(struct journal *journal, int64_t ino)
{
    return entries_from(journal, DB_QUERY(journal, SELECT_ENTRIES "WHERE ino = ?", INT(ino)));
}

struct entry *entry_get(struct journal *journal, int64_t parent, const char *name)
{
    const char *query = SELECT_ENTRIES "WHERE parent = ? AND name = ?";
    g_autoptr(GPtrArray) found =
        entries_from(journal, DB_QUERY(journal, query, INT(parent), TEXT(name)));
    return found->len ? g_ptr_array_steal_index(found, 0) : NULL;
}

int64_t entries_count_of(struct journal *journal, int64_t ino)
{
    return DB_NUMBER(journal, "SELECT count(*) FROM entries WHERE ino = ?", INT(ino));
}

GPtrArray *entries_like(struct journal *journal, int64_t parent, const char *stored)
{
    const char *query = SELECT_ENTRIES "INDEXED BY entries_by_fold WHERE parent = ? AND fold = ?";
    g_autofree char *fold = path_fold(stored);
    return entries_from(journal, DB_QUERY(journal, query, INT(parent), TEXT(fold)));
}

GPtrArray *entries_in(struct journal *journal, int64_t parent, const char *after, int limit)
{
    const char *query = SELECT_ENTRIES "WHERE parent = ? AND name > ? ORDER BY name LIMIT ?";
    return entries_from(journal, DB_QUERY(journal, query, INT(parent), TEXT(after), INT(limit)));
}

bool tree_has_children(struct journal *journal, int64_t directory)
{
    return DB_NUMBER(journal, "SELECT 1 FROM entries WHERE parent = ?", INT(directory));
}

/* The root's link count leaves out the directory of the clones. */
int64_t tree_count_subdirectories(struct journal *journal, int64_t directory)
{
    return DB_NUMBER(journal,
                     "SELECT count(*) FROM entries CROSS JOIN nodes USING (ino) "
                     "WHERE parent = ? AND mode >> 12 = 4 AND ino != 3 << 52",
                     INT(directory));
}

GArray *tree_subdirectories(struct journal *journal, int64_t directory, bool listed)
{
    return DB_NUMBERS(journal,
                      "SELECT ino FROM entries CROSS JOIN nodes USING (ino) "
                      "WHERE parent = ? AND mode >> 12 = 4 AND listed = ?",
                      INT(directory), INT(listed));
}

int64_t tree_parent(struct journal *journal, int64_t ino)
{
    return DB_NUMBER(journal, "SELECT parent FROM entries WHERE ino = ?", INT(ino));
}

static char *first_name(struct journal *journal, int64_t ino, bool stored, int64_t *parent)
{
    FOR_ROWS(row, journal, "SELECT parent, name, alias FROM entries WHERE ino = ?", INT(ino)) {
        *parent = db_int(row, 0);
        return g_strdup(stored && db_text(row, 2) ? db_text(row, 2) : db_text(row, 1));
    }
    return NULL;
}

/* Stored paths are cached under the negated inode number. */
static const char *directory_path(struct journal *journal, int64_t ino, bool stored, int depth)
{
    if (ino == ROOT_INO)
        return "";
    GHashTable *paths = db_paths_by_number(journal, CACHE_TREE_PATHS);
    void *key = KEY(stored ? -ino : ino);
    char *path = g_hash_table_lookup(paths, key);
    if (path)
        return path;
    if (depth > TREE_MAX_DEPTH) {
        db_fail_damaged(journal, "its directories form a loop");
        return NULL;
    }
    if (depth == 0 && g_hash_table_size(paths) > MOST_CACHED_PATHS)
        g_hash_table_remove_all(paths);
    int64_t parent = 0;
    g_autofree char *name = first_name(journal, ino, stored, &parent);
    const char *above = name ? directory_path(journal, parent, stored, depth + 1) : NULL;
    if (!above)
        return NULL;
    path = path_join(above, name);
    g_hash_table_insert(paths, key, path);
    return path;
}

char *tree_path(struct journal *journal, int64_t ino)
{
    const char *known =
        g_hash_table_lookup(db_paths_by_number(journal, CACHE_TREE_PATHS), KEY(ino));
    if (known || ino == ROOT_INO)
        return g_strdup(known ? known : "");
    int64_t parent = 0;
    g_autofree char *name = first_name(journal, ino, false, &parent);
    const char *above = name ? directory_path(journal, parent, false, 0) : NULL;
    return above ? path_join(above, name) : NULL;
}

char *tree_stored_path(struct journal *journal, int64_t directory)
{
    return g_strdup(directory_path(journal, directory, true, 0));
}

int64_t tree_resolve(struct journal *journal, const char *path)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    int64_t ino = ROOT_INO;
    for (char **name = names; ino && *name; name++)
        ino = entry_find(journal, ino, *name);
    return ino;
}

void tree_unlink_all(struct journal *journal, int64_t ino)
{
    g_autoptr(GPtrArray) names = entries_of(journal, ino);
    if (names->len == 0)
        return;
    tree_announce(journal, ino, NULL);
    FOR_EACH(struct entry, entry, names) {
        tree_announce(journal, entry->parent, entry->name);
        former_keep_name(journal, entry->parent, entry->name, 0);
    }
    former_keep_node(journal, ino);
    forget_paths_through(journal, ino);
    DB_RUN(journal, "DELETE FROM entries WHERE ino = ?", INT(ino));
    DB_RUN(journal, "UPDATE nodes SET nlink = 0 WHERE ino = ?", INT(ino));
}

/* Every change of the tree asks this, and nearly always there is none. */
static bool may_have_nested(struct journal *journal)
{
    bool *none = DB_MEMORY(journal, CACHE_NONE_NESTED, bool);
    if (*none)
        return false;
    bool any = DB_NUMBER(journal, "SELECT 1 FROM entries WHERE name = '.stagefs' AND +parent != ?",
                         INT(ROOT_INO));
    *none = !any && db_is_sole_writer(journal);
    return any;
}

GArray *nested_volumes(struct journal *journal)
{
    if (!may_have_nested(journal))
        return g_array_new(FALSE, FALSE, sizeof(int64_t));
    return DB_NUMBERS(
        journal,
        "SELECT parent FROM (SELECT parent, ino, coalesce("
        "(SELECT origin FROM clone_nodes WHERE ino = e.ino), ino) AS original "
        "FROM entries e WHERE name = '.stagefs' AND +parent != ?1) AS meta "
        "WHERE (SELECT mode & 61440 FROM nodes WHERE ino = meta.ino) = 16384 AND (original >= ?2 "
        "OR (SELECT ino FROM entries WHERE parent = (SELECT ino FROM entries "
        "WHERE parent = original AND name = 'log') ORDER BY name DESC LIMIT 1) >= ?2)",
        INT(ROOT_INO), INT(FIRST_FOUND_ID));
}
