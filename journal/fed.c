#include "journal/fed.h"

#include "base/scope.h"
#include "journal/db.h"
#include "journal/tree.h"

/* Two keys have one path while the store refuses to give up an older spelling. Then one counts. */
#define FILE_AT(path) "(SELECT min(key) FROM fed WHERE path = " path " AND version) "

#define NOTE_FORMER(row)                                                                           \
    " ON fed WHEN " row ".version BEGIN INSERT OR IGNORE INTO fed_former "                         \
    "SELECT " row ".path, version FROM (SELECT 1) LEFT JOIN fed "                                  \
    "ON key = " FILE_AT(row ".path") "; END;"

void fed_name_free(struct fed_name *name)
{
    g_free(name->key);
    g_free(name->path);
    g_free(name);
}

struct error *fed_create(struct journal *journal)
{
    return db_script(
        journal,
        "CREATE TABLE fed (key TEXT PRIMARY KEY, path TEXT, ino, version, size) WITHOUT ROWID;"
        "CREATE TABLE fed_former (path TEXT PRIMARY KEY, version) WITHOUT ROWID;"
        "CREATE TABLE fed_lines (record, stays, path TEXT, change TEXT, size, sha256 TEXT, "
        "PRIMARY KEY (record, stays, path)) WITHOUT ROWID;"
        "CREATE INDEX fed_by_path ON fed (path); CREATE INDEX fed_by_ino ON fed (ino);"
        "CREATE INDEX steps_undone ON steps (target) WHERE outcome != 1");
}

struct error *fed_watch(struct journal *journal)
{
    return db_script(journal, "CREATE TRIGGER fed_added BEFORE INSERT" NOTE_FORMER("new"))
               ?: db_script(journal, "CREATE TRIGGER fed_removed BEFORE DELETE" NOTE_FORMER("old"));
}

struct fed_name *fed_get(struct journal *journal, const char *key)
{
    FOR_ROWS(row, journal, "SELECT path, ino, version, size FROM fed WHERE key = ?", TEXT(key))
        return NEW(struct fed_name, g_strdup(key), g_strdup(db_text(row, 0)), db_int(row, 1),
                   db_int(row, 2), db_int(row, 3));
    return NULL;
}

void fed_add(struct journal *journal, const struct fed_name *name)
{
    DB_RUN(journal, "INSERT OR IGNORE INTO fed VALUES (?, ?, ?, ?, ?)", TEXT(name->key),
           TEXT(name->path), INT(name->ino), INT(name->version), INT(name->size));
}

void fed_remove(struct journal *journal, const char *key)
{
    DB_RUN(journal, "DELETE FROM fed WHERE key = ?1 OR (key > ?1 || '/' AND key < ?1 || '0')",
           TEXT(key));
}

void fed_keys_of(struct journal *journal, int64_t ino, GHashTable *keys)
{
    FOR_ROWS(row, journal, "SELECT key FROM fed WHERE ino = ?", INT(ino))
        g_hash_table_add(keys, g_strdup(db_text(row, 0)));
}

#define SELECT_LINKS                                                                               \
    "SELECT parent, name, alias, ino FROM entries CROSS JOIN nodes USING (ino) "                   \
    "WHERE parent = ?1 AND nlink > 1 AND version "

GPtrArray *fed_links_in(struct journal *journal, int64_t directory, const char *stored)
{
    static const char by_name[] =
        SELECT_LINKS "AND name = ?2 AND alias IS NULL UNION ALL " SELECT_LINKS "AND alias = ?2";
    return entries_from(journal, stored ? DB_QUERY(journal, by_name, INT(directory), TEXT(stored))
                                        : DB_QUERY(journal, SELECT_LINKS, INT(directory)));
}

/* A base has no steps. */
bool fed_may_be_refused(struct journal *journal, const char *key)
{
    return DB_NUMBER(journal,
                     "SELECT EXISTS (SELECT 1 FROM steps WHERE target = ? AND outcome != 1) "
                     "OR NOT EXISTS (SELECT 1 FROM steps)",
                     TEXT(key));
}

#define JOIN_NEW "LEFT JOIN fed new ON new.key = " FILE_AT("old.path")

/* Equal versions have equal content, even where no hash is known. */
void fed_end_commit(struct journal *journal, int64_t commit)
{
    static const char statement[] =
        "INSERT INTO fed_lines SELECT ?, new.key IS NOT NULL, old.path, "
        "CASE WHEN new.key IS NULL THEN 'removed' WHEN old.version IS NULL THEN 'added' "
        "ELSE 'changed' END, new.size, now.sha256 FROM fed_former old "
        "LEFT JOIN contents was ON was.id = old.version " JOIN_NEW
        "LEFT JOIN contents now ON now.id = new.version "
        "WHERE old.version IS NOT new.version AND (was.sha256 = now.sha256) IS NOT 1";
    DB_RUN(journal, statement, INT(commit));
    DB_RUN(journal, "DELETE FROM fed_former");
}

void fed_take_lines(struct journal *journal, bool (*visit)(void *, const struct fed_line *),
                    void *context)
{
    FOR_ROWS(row, journal,
             "SELECT record, change, path, size, sha256 FROM fed_lines "
             "ORDER BY record, stays, path")
        if (!visit(context, &(struct fed_line){db_int(row, 0), db_text(row, 1), db_text(row, 2),
                                               db_int(row, 3), db_text(row, 4)}))
            break;
    DB_RUN(journal, "DELETE FROM fed_lines");
}
