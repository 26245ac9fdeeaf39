#include "journal/clones.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/scope.h"
#include "journal/db.h"
#include "journal/queue.h"

/* A clone's inodes have consecutive numbers, from its id up to its last. */
#define OF_CLONE " BETWEEN ?1 AND (SELECT last FROM clones WHERE id = ?1) "

char *clone_location(int64_t id)
{
    return g_strdup_printf(".stagefs/tx-%" PRId64, id);
}

GArray *tree_unlisted_below(struct journal *journal, int64_t directory)
{
    return DB_NUMBERS(
        journal,
        "WITH RECURSIVE below (ino, listed) AS (SELECT ino, listed FROM nodes "
        "WHERE ino = ? UNION ALL SELECT n.ino, n.listed FROM below "
        "CROSS JOIN entries e ON e.parent = below.ino CROSS JOIN nodes n ON n.ino = e.ino "
        "WHERE n.mode & 61440 = 16384 AND n.tx IS NULL) "
        "SELECT ino FROM below WHERE NOT listed",
        INT(directory));
}

/* Only the mount's owner gets in: a clone has none of its original's parents to guard it. */
void clones_make_directory(struct journal *journal, int64_t parent, const char *name, int64_t ino)
{
    if (entry_find(journal, parent, name))
        return;
    node_put(journal, &(struct node){.ino = ino,
                                     .mode = S_IFDIR | 0700,
                                     .uid = getuid(),
                                     .gid = getgid(),
                                     .nlink = 1,
                                     .listed = true,
                                     .tx = CLONES_INO});
    tree_announce(journal, parent, name);
    entry_put(journal, &(struct entry){parent, ino, (char *)name, NULL}, false);
}

/* A tree is copied a directory at a time, through the temporary table `copied`. So each inode is
 * looked up once, all inserts are appends, and only one directory's rows are in memory. */
struct copying {
    struct journal *journal;
    int64_t id, last;
    const struct source *source;
    GHashTable *copies;  /* by their originals; only of directories and of files with links */
    GArray *directories; /* the originals, in the order in which they were met */
};

#define INTO_COPIED(name)                                                                          \
    "INSERT INTO copied SELECT NULL, NULL, " name ", ino, mode, uid, gid, nlink, rdev, atime, "    \
    "mtime, ctime, size, version, listed, target "

/* The statements that read a tree. They leave out the directory of the clones, and files that have
 * never been sealed. */
struct source {
    const char *root, *children, *xattrs;
};

#define SOURCE(prefix)                                                                             \
    {                                                                                              \
        INTO_COPIED("NULL")                                                                        \
        "FROM " prefix "nodes WHERE ino = ?",                                                      \
            INTO_COPIED(                                                                           \
                "name") "FROM " prefix "entries CROSS JOIN " prefix "nodes USING (ino) WHERE "     \
                        "parent = ? AND tx IS NULL AND (version IS NOT NULL OR mode & 61440 != "   \
                        "32768)",                                                                  \
            "INSERT OR FAIL INTO xattrs SELECT ? + number, x.name, value FROM copied c CROSS "     \
            "JOIN " prefix "xattrs x ON x.ino = origin WHERE first IS NULL"                        \
    }

static const struct source present = SOURCE(""), next_commit = SOURCE("cut_");

static int64_t copy_of(const struct copying *copying, int64_t origin)
{
    return (int64_t)GPOINTER_TO_SIZE(g_hash_table_lookup(copying->copies, KEY(origin)));
}

static void note_directories_and_links(struct copying *copying)
{
    FOR_ROWS(row, copying->journal,
             "SELECT number, origin, mode FROM copied WHERE nlink > 1 OR mode & 61440 = 16384") {
        int64_t origin = db_int(row, 1), first = copy_of(copying, origin);
        if (first) {
            DB_RUN(copying->journal, "UPDATE copied SET first = ? WHERE number = ?", INT(first),
                   INT(db_int(row, 0)));
            continue;
        }
        g_hash_table_insert(copying->copies, KEY(origin), KEY(copying->last + db_int(row, 0)));
        if (S_ISDIR(db_int(row, 2)))
            g_array_append_val(copying->directories, origin);
    }
}

/* Empties `copied` into a directory. A snapshot is never committed, so it needs no clone_nodes. */
static void add_copied(struct copying *copying, int64_t parent)
{
    struct journal *journal = copying->journal;
    struct db_value base = INT(copying->last);
    note_directories_and_links(copying);
    DB_RUN(journal,
           "INSERT OR FAIL INTO nodes SELECT ? + number, mode, uid, gid, "
           "iif(mode & 61440 = 16384, nlink, 1), rdev, atime, mtime, ctime, size, version, listed, "
           "?, target FROM copied WHERE first IS NULL",
           base, INT(copying->id));
    FOR_ROWS(row, journal, "SELECT first FROM copied WHERE first")
        DB_RUN(journal, "UPDATE nodes SET nlink = nlink + 1 WHERE ino = ?", INT(db_int(row, 0)));
    DB_RUN(journal, copying->source->xattrs, base);
    DB_RUN(journal,
           "INSERT OR FAIL INTO entries (parent, name, ino) "
           "SELECT ?, name, coalesce(first, ? + number) FROM copied WHERE name IS NOT NULL",
           INT(parent), base);
    if (copying->id < CLONES_INO)
        DB_RUN(journal,
               "INSERT OR FAIL INTO clone_nodes SELECT ? + number, origin, ctime, version, mode, "
               "uid, gid, NULL, NULL FROM copied WHERE first IS NULL",
               base);
    copying->last += DB_NUMBER(journal, "SELECT max(number) FROM copied");
    DB_RUN(journal, "DELETE FROM copied");
}

int64_t clone_copy_tree(struct journal *journal, int64_t id, int64_t origin)
{
    g_autoptr(GHashTable) copies = g_hash_table_new(NULL, NULL);
    g_autoptr(GArray) directories = g_array_new(FALSE, FALSE, sizeof(int64_t));
    bool is_queued_snapshot = id > CLONES_INO && queue_oldest(journal).number;
    struct copying copying = {
        journal, id, id - 1, is_queued_snapshot ? &next_commit : &present, copies, directories};
    db_widen_cache(journal);
    DB_RUN(journal,
           "CREATE TEMP TABLE IF NOT EXISTS copied (number INTEGER PRIMARY KEY, first, "
           "name TEXT, origin INTEGER, mode, uid, gid, nlink, rdev, atime, mtime, ctime, size, "
           "version, listed, target TEXT)");
    DB_RUN(journal, copying.source->root, INT(origin));
    add_copied(&copying, 0);
    for (unsigned i = 0; i < directories->len; i++) {
        int64_t directory = g_array_index(directories, int64_t, i);
        DB_RUN(journal, copying.source->children, INT(directory));
        add_copied(&copying, copy_of(&copying, directory));
    }
    return MAX(copying.last, id);
}

void clone_create(struct journal *journal, struct clone *clone, int64_t origin,
                  const struct node *empty)
{
    clones_make_directory(journal, ROOT_INO, ".stagefs", CLONES_INO);
    int64_t last = clone->id = clone->root = journal_new_id(journal);
    clone->began = clock_wall();
    if (origin) {
        last = clone_copy_tree(journal, clone->id, origin);
        journal_raise_id_bound(journal, last + 1);
        DB_RUN(journal,
               "INSERT OR FAIL INTO clone_entries SELECT parent, name, ino FROM entries "
               "WHERE parent BETWEEN ? AND ?",
               INT(clone->id), INT(last));
    } else {
        struct node root = *empty;
        root.ino = root.tx = clone->id;
        node_put(journal, &root);
    }
    DB_RUN(journal, "INSERT INTO clones VALUES (?, ?, ?, ?, ?, ?, ?)", INT(clone->id),
           TEXT(clone->path), INT(last), INT(clone->began), INT(clone->temporary), INT(clone->uid),
           INT(clone->pins));
    g_autofree char *location = clone_location(clone->id);
    tree_announce(journal, CLONES_INO, path_name(location));
    entry_put(journal, &(struct entry){CLONES_INO, clone->root, (char *)path_name(location), NULL},
              false);
}

bool clone_get(struct journal *journal, int64_t id, struct clone *clone)
{
    *clone = (struct clone){0};
    FOR_ROWS(row, journal, "SELECT path, began, temporary, uid, pins FROM clones WHERE id = ?",
             INT(id))
        *clone = (struct clone){id,
                                g_strdup(db_text(row, 0)),
                                id,
                                db_int(row, 1),
                                db_int(row, 2),
                                db_int(row, 3),
                                db_int(row, 4)};
    return clone->id != 0;
}

bool clone_is_of(struct journal *journal, int64_t id, uint32_t uid)
{
    return DB_NUMBER(journal, "SELECT 1 FROM clones WHERE id = ? AND uid = ?", INT(id), INT(uid));
}

int64_t clones_count_of(struct journal *journal, uint32_t uid)
{
    return DB_NUMBER(journal, "SELECT count(*) FROM clones WHERE uid = ?", INT(uid));
}

char *clone_original_path(struct journal *journal, int64_t ino)
{
    struct node node;
    struct clone clone;
    g_autofree char *path = tree_path(journal, ino);
    if (!path || !node_get(journal, ino, &node) || !node.tx || !clone_get(journal, node.tx, &clone))
        return g_steal_pointer(&path);
    g_autofree char *original = clone.path, *location = clone_location(clone.id);
    const char *below = path_within(path, location) ? path + strlen(location) : "";
    return *below ? path_join(original, below + 1) : g_steal_pointer(&path);
}

GArray *clone_ids(struct journal *journal)
{
    return DB_NUMBERS(journal, "SELECT id FROM clones");
}

void clone_make_lasting(struct journal *journal, int64_t id)
{
    DB_RUN(journal, "UPDATE clones SET temporary = 0, pins = 0 WHERE id = ?", INT(id));
}

void clone_drop(struct journal *journal, int64_t id)
{
    db_widen_cache(journal);
    tree_unlink_all(journal, id);
    DB_RUN(journal,
           "DELETE FROM entries WHERE parent IN (SELECT ino FROM nodes WHERE tx = ? AND mode & "
           "61440 = 16384)",
           INT(id));
    DB_RUN(journal, "UPDATE nodes SET nlink = 0 WHERE tx = ?", INT(id));
    DB_RUN(journal, "DELETE FROM clone_entries WHERE parent" OF_CLONE, INT(id));
    DB_RUN(journal, "DELETE FROM clone_nodes WHERE ino" OF_CLONE, INT(id));
    DB_RUN(journal, "DELETE FROM refs WHERE kind = 'rescue' AND clone = ?", INT(id));
    DB_RUN(journal, "DELETE FROM clones WHERE id = ?", INT(id));
    db_forget_caches(journal);
}

void clones_drop_temporary(struct journal *journal)
{
    g_autoptr(GArray) ids = DB_NUMBERS(journal, "SELECT id FROM clones WHERE temporary");
    for (unsigned i = 0; i < ids->len; i++)
        clone_drop(journal, g_array_index(ids, int64_t, i));
}

static void note_first_xattrs(struct journal *journal, int64_t ino, const uint64_t *first)
{
    DB_RUN(journal, "UPDATE clone_nodes SET acls = ?, xattrs = ? WHERE ino = ? AND acls IS NULL",
           INT((int64_t)first[XATTRS_ACLS]), INT((int64_t)first[XATTRS_OTHERS]), INT(ino));
}

void clone_note_own_xattrs(struct journal *journal, int64_t ino)
{
    note_first_xattrs(journal, ino,
                      (uint64_t[]){xattrs_fingerprint(journal, ino, XATTRS_ACLS),
                                   xattrs_fingerprint(journal, ino, XATTRS_OTHERS)});
}

/* Format 1 had both fingerprints in a blob. Its first release had only a 1 there, which leaves the
 * original to compare with. */
void clones_migrate(struct journal *journal)
{
    FOR_ROWS(row, journal,
             "SELECT ino, origin, xattrs_set FROM old_clone_nodes WHERE xattrs_set != 0") {
        uint64_t first[] = {xattrs_fingerprint(journal, db_int(row, 1), XATTRS_ACLS),
                            xattrs_fingerprint(journal, db_int(row, 1), XATTRS_OTHERS)};
        if (sqlite3_column_bytes(row, 2) == sizeof first)
            memcpy(first, sqlite3_column_blob(row, 2), sizeof first);
        note_first_xattrs(journal, db_int(row, 0), first);
    }
}

static uint64_t first_xattrs(struct journal *journal, int64_t ino, enum xattr_set set)
{
    FOR_ROWS(row, journal,
             "SELECT acls, xattrs FROM clone_nodes WHERE ino = ? AND acls IS NOT NULL", INT(ino))
        return db_int(row, set);
    return xattrs_fingerprint(journal, ino, set);
}

bool clone_xattrs_differ(struct journal *journal, int64_t ino, int64_t other, enum xattr_set set)
{
    return first_xattrs(journal, ino, set) != xattrs_fingerprint(journal, other, set);
}

bool clone_access_differs(struct journal *journal, int64_t ino, const struct node *other)
{
    struct clone_origin first;
    clone_origin_get(journal, ino, &first);
    return other->mode != first.mode || other->uid != first.uid || other->gid != first.gid ||
           clone_xattrs_differ(journal, ino, other->ino, XATTRS_ACLS);
}

bool clone_origin_get(struct journal *journal, int64_t ino, struct clone_origin *origin)
{
    *origin = (struct clone_origin){0};
    FOR_ROWS(row, journal,
             "SELECT origin, ctime, version, mode, uid, gid FROM clone_nodes WHERE ino = ?",
             INT(ino))
        *origin = (struct clone_origin){db_int(row, 0), db_int(row, 1), db_int(row, 2),
                                        db_int(row, 3), db_int(row, 4), db_int(row, 5)};
    return origin->origin != 0;
}

#define IS_UNCHANGED                                                                               \
    "e.parent = old.parent AND e.name = old.name AND e.ino = old.ino AND n.version IS c.version"

GPtrArray *clone_lost_names(struct journal *journal, int64_t id)
{
    const char *query =
        "SELECT parent, name, NULL, ino FROM clone_entries old WHERE parent" OF_CLONE
        "AND NOT EXISTS (SELECT 1 FROM entries e CROSS JOIN nodes n USING (ino) "
        "CROSS JOIN clone_nodes c USING (ino) WHERE " IS_UNCHANGED ")";
    return entries_from(journal, DB_QUERY(journal, query, INT(id)));
}

GPtrArray *clone_gained_names(struct journal *journal, int64_t id)
{
    const char *query =
        "SELECT parent, name, NULL, e.ino FROM nodes n CROSS JOIN entries e USING (ino) "
        "WHERE tx = ?1 AND n.ino != ?1 AND NOT EXISTS (SELECT 1 FROM clone_entries old "
        "CROSS JOIN clone_nodes c USING (ino) WHERE " IS_UNCHANGED ")";
    return entries_from(journal, DB_QUERY(journal, query, INT(id)));
}

GArray *clone_touched_inodes(struct journal *journal, int64_t id)
{
    return DB_NUMBERS(
        journal,
        "SELECT ino FROM clone_nodes c CROSS JOIN nodes n USING (ino) WHERE nlink > 0 "
        "AND n.ctime != c.ctime AND n.version IS c.version AND ino" OF_CLONE,
        INT(id));
}

GPtrArray *clone_first_directories(struct journal *journal, int64_t id)
{
    const char *query = "SELECT parent, name, NULL, ino FROM clone_entries CROSS JOIN clone_nodes "
                        "USING (ino) WHERE mode & 61440 = 16384 AND parent" OF_CLONE;
    return entries_from(journal, DB_QUERY(journal, query, INT(id)));
}

GPtrArray *nameless_local_content(struct journal *journal)
{
    GPtrArray *found = places_new();
    FOR_ROWS(row, journal,
             "SELECT id, size, min(mtime) FROM (SELECT version, mtime FROM nodes "
             "WHERE tx IS NOT NULL AND nlink > 0 UNION ALL SELECT version, mtime FROM nodes "
             "WHERE nlink = 0 UNION ALL SELECT version, mtime FROM refs "
             "WHERE kind = 'rescue') CROSS JOIN contents c ON id = version "
             "WHERE home != 0 AND size > 0 GROUP BY id HAVING count(*) = c.refs")
        g_ptr_array_add(found, place_copy(&(struct place){.version = db_int(row, 0),
                                                          .size = db_int(row, 1),
                                                          .mtime = db_int(row, 2)}));
    return found;
}
