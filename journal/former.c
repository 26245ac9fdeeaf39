#include "journal/former.h"

#include "journal/db.h"

static bool is_made_after(struct queued_cut cut, int64_t ino)
{
    return ino >= cut.next_id && ino < FIRST_FOUND_ID;
}

/* No commit needs the content of a clone or of a file without a name. */
void former_keep_node(struct journal *journal, int64_t ino)
{
    struct queued_cut cut = queue_newest(journal);
    if (!cut.number || is_made_after(cut, ino) ||
        DB_NUMBER(journal, "SELECT 1 FROM former_nodes WHERE ino = ? AND until >= ?", INT(ino),
                  INT(cut.number)))
        return;
    DB_RUN(journal,
           "INSERT OR FAIL INTO former_nodes SELECT ?1, ?2, (SELECT cut FROM backlog WHERE ino = "
           "?1), mode, uid, gid, nlink, rdev, atime, mtime, ctime, size, iif(nlink > 0 AND tx IS "
           "NULL, version, NULL), listed, tx, target FROM (SELECT 1) LEFT JOIN nodes ON ino = ?1",
           INT(ino), INT(cut.number));
    if (DB_NUMBER(journal, "SELECT 1 FROM xattrs WHERE ino = ?", INT(ino)))
        DB_RUN(journal,
               "INSERT OR FAIL INTO former_xattrs SELECT ino, ?, name, value FROM xattrs "
               "WHERE ino = ?",
               INT(cut.number), INT(ino));
}

void former_keep_name(struct journal *journal, int64_t parent, const char *name, int64_t ino)
{
    struct queued_cut cut = queue_newest(journal);
    if (!cut.number || is_made_after(cut, parent))
        return;
    int64_t old = DB_NUMBER(journal, "SELECT ino FROM entries WHERE parent = ? AND name = ?",
                            INT(parent), TEXT(name));
    if ((!old || is_made_after(cut, old)) && (!ino || is_made_after(cut, ino)))
        return;
    /* Without the plus, SQLite compiles this anew for each name, to see if entries_nested fits. */
    DB_RUN(journal,
           "INSERT OR FAIL INTO former_entries SELECT ?1, ?2, ?3, ino, alias FROM (SELECT 1) "
           "LEFT JOIN entries ON parent = ?1 AND name = +?2 WHERE NOT EXISTS "
           "(SELECT 1 FROM former_entries WHERE parent = ?1 AND name = ?2 AND until >= ?3)",
           INT(parent), TEXT(name), INT(cut.number));
}

bool former_has_change(struct journal *journal, int64_t ino)
{
    return DB_NUMBER(journal,
                     "SELECT 1 FROM backlog WHERE ino = ?1 AND (cut <= ?2 OR state != 'dirty') "
                     "UNION ALL SELECT 1 FROM former_nodes WHERE ino = ?1 AND since",
                     INT(ino), INT(queue_newest(journal).number));
}

bool former_has_name(struct journal *journal, int64_t parent, const char *name)
{
    return DB_NUMBER(journal, "SELECT 1 FROM former_entries WHERE parent = ? AND name = ? AND ino",
                     INT(parent), TEXT(name));
}

bool former_has_other_path(struct journal *journal, int64_t directory)
{
    return DB_NUMBER(journal,
                     "WITH RECURSIVE above (ino) AS (VALUES (?) UNION SELECT parent FROM above "
                     "CROSS JOIN entries USING (ino)) "
                     "SELECT 1 FROM above CROSS JOIN former_entries USING (ino)",
                     INT(directory));
}

bool former_has_version(struct journal *journal, int64_t ino, int64_t version)
{
    return DB_NUMBER(journal, "SELECT 1 FROM former_nodes WHERE ino = ? AND version = ?", INT(ino),
                     INT(version));
}

/* Of the copies from the cut before on, that cut needs only the earliest. */
void former_forget_between(struct journal *journal, struct queued_cut before, int64_t after)
{
    DB_RUN(journal,
           "DELETE FROM former_nodes AS f WHERE until > ?1 AND until < ?2 AND (?1 = 0 OR (ino >= "
           "?3 AND ino < ?4) OR EXISTS (SELECT 1 FROM former_nodes WHERE ino = f.ino "
           "AND until >= ?1 AND until < f.until))",
           INT(before.number), INT(after), INT(before.next_id), INT(FIRST_FOUND_ID));
    DB_RUN(journal,
           "DELETE FROM former_entries AS f WHERE until > ?1 AND until < ?2 AND (?1 = 0 OR EXISTS "
           "(SELECT 1 FROM former_entries WHERE parent = f.parent AND name = f.name "
           "AND until >= ?1 AND until < f.until))",
           INT(before.number), INT(after));
}

/* SQLite looks for a name among the temporary ones first. */
struct error *former_show_next_commit(struct journal *side)
{
    return db_script(
        side, "PRAGMA temp_store = MEMORY;"
              "CREATE TEMP VIEW IF NOT EXISTS nodes AS SELECT * FROM cut_nodes;"
              "CREATE TEMP VIEW IF NOT EXISTS entries AS SELECT * FROM cut_entries;"
              "CREATE TEMP VIEW IF NOT EXISTS xattrs AS SELECT * FROM cut_xattrs;"
              "CREATE TEMP VIEW IF NOT EXISTS changed_names AS SELECT * FROM main.changed_names "
              "WHERE +cut <= ifnull((SELECT min(number) FROM cuts), cut)");
}
