#include "journal/seals.h"

#include "journal/db.h"
#include "journal/tree.h"

void pending_seal_add(struct journal *journal, struct pending_seal *seal)
{
    DB_RUN(journal, "INSERT INTO seals VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", INT(seal->ino),
           INT(seal->version), INT(seal->mtime), INT(seal->ctime), INT(seal->author.uid),
           INT(seal->author.pid), TEXT(seal->author.command), INT(seal->killed));
    seal->number = sqlite3_last_insert_rowid(db_handle(journal));
    DB_RUN(journal, "INSERT INTO refs (version, kind, holder) VALUES (?, 'seal', ?)",
           INT(seal->version), INT(seal->number));
}

void pending_seal_delete(struct journal *journal, const struct pending_seal *seal)
{
    DB_RUN(journal, "DELETE FROM seals WHERE number = ?", INT(seal->number));
    DB_RUN(journal, "DELETE FROM refs WHERE version = ? AND kind = 'seal' AND holder = ?",
           INT(seal->version), INT(seal->number));
}

GArray *pending_seals(struct journal *journal)
{
    GArray *seals = g_array_new(FALSE, FALSE, sizeof(struct pending_seal));
    FOR_ROWS(row, journal,
             "SELECT number, ino, version, size, mtime, ctime, uid, pid, command, killed "
             "FROM seals JOIN contents ON id = version ORDER BY number") {
        struct pending_seal seal = {db_int(row, 0),
                                    db_int(row, 1),
                                    db_int(row, 2),
                                    db_int(row, 3),
                                    db_int(row, 4),
                                    db_int(row, 5),
                                    {.uid = db_int(row, 6), .pid = db_int(row, 7)},
                                    db_int(row, 9),
                                    false};
        g_strlcpy(seal.author.command, db_text(row, 8) ?: "", sizeof seal.author.command);
        g_array_append_val(seals, seal);
    }
    return seals;
}

void lost_write_add(struct journal *journal, int64_t ino)
{
    DB_RUN(journal,
           "INSERT OR IGNORE INTO lost_writes SELECT parent, name FROM entries WHERE ino = ?",
           INT(ino));
}

void lost_write_delete(struct journal *journal, int64_t parent, const char *name)
{
    DB_RUN(journal, "DELETE FROM lost_writes WHERE parent = ? AND name = coalesce(?, name)",
           INT(parent), TEXT(name));
}

bool lost_write_exists(struct journal *journal, int64_t ino)
{
    return DB_NUMBER(
        journal, "SELECT 1 FROM entries CROSS JOIN lost_writes USING (parent, name) WHERE ino = ?",
        INT(ino));
}

GPtrArray *lost_writes(struct journal *journal)
{
    return entries_from(journal,
                        DB_QUERY(journal, "SELECT parent, name, NULL, 0 FROM lost_writes "
                                          "CROSS JOIN nodes ON ino = parent WHERE nlink > 0"));
}
