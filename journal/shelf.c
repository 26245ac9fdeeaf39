#include "journal/shelf.h"

#include "journal/db.h"
#include "journal/marker_globs.h"

/* The second half lets SQLite use the index backlog_held_up. */
#define IS_PARKED "state = 'parked' AND state != 'dirty' "

struct candidate {
    int64_t ino, directory;
};

static GArray *find_candidates(struct journal *journal)
{
    GArray *candidates = g_array_new(FALSE, FALSE, sizeof(struct candidate));
    FOR_ROWS(
        row, journal,
        "SELECT b.ino, e.parent, e.name FROM backlog b CROSS JOIN cut_nodes n USING (ino) "
        "CROSS JOIN cut_entries e USING (ino) WHERE " IS_PARKED "AND shelf IS NULL "
        "AND tied IS NULL AND cause IS NOT NULL AND mode_debt IS NULL AND nlink = 1 AND "
        "version IS NOT NULL "
        "AND NOT (errnum = 0 AND turn IS NOT NULL AND EXISTS (SELECT 1 FROM places p CROSS JOIN "
        "places d ON d.id = p.parent WHERE p.ino = b.ino AND d.ino = e.parent)) "
        "AND b.ino NOT IN (SELECT ino FROM operation_changes WHERE ino IS NOT NULL) "
        "AND NOT EXISTS (SELECT 1 FROM places p CROSS JOIN places d ON d.id = p.parent "
        "WHERE p.ino = b.ino AND NOT (d.ino IS NULL AND d.name = 'stage') "
        "AND NOT (d.ino IS e.parent AND p.name = coalesce(alias, e.name))) "
        "AND NOT EXISTS (SELECT 1 FROM places d CROSS JOIN places p ON p.parent = d.id "
        "WHERE d.ino = e.parent AND p.name = coalesce(alias, e.name) AND p.ino IS NOT b.ino)")
        if (!marker_in(journal, db_int(row, 1), db_text(row, 2)).kind)
            g_array_append_val(candidates, ((struct candidate){db_int(row, 0), db_int(row, 1)}));
    return candidates;
}

void shelf_fill(struct journal *journal, int64_t at_least)
{
    if (DB_NUMBER(journal, "SELECT count(*) FROM backlog WHERE " IS_PARKED "AND shelf IS NULL") <
        at_least)
        return;
    g_autoptr(GArray) candidates = find_candidates(journal);
    for (unsigned i = 0; i < candidates->len; i++) {
        struct candidate file = g_array_index(candidates, struct candidate, i);
        DB_RUN(journal, "UPDATE backlog SET shelf = ? WHERE ino = ?", INT(file.directory),
               INT(file.ino));
    }
}

/* It steps from one to the next, and so does not read a row for each file. */
GArray *shelf_directories(struct journal *journal)
{
    return DB_NUMBERS(journal, "WITH RECURSIVE found (ino) AS (VALUES (0) UNION ALL SELECT (SELECT "
                               "min(shelf) FROM backlog WHERE " IS_PARKED "AND shelf > found.ino) "
                               "FROM found WHERE ino IS NOT NULL) SELECT ino FROM found WHERE ino");
}

static bool has_any(struct journal *journal)
{
    return DB_NUMBER(journal, "SELECT 1 FROM backlog WHERE " IS_PARKED "AND shelf > 0");
}

int64_t shelf_take_next(struct journal *journal, int64_t after, int64_t count)
{
    if (!has_any(journal))
        return 0;
    int64_t first_left = DB_NUMBER(
        journal, "SELECT ino FROM backlog WHERE ino > ? AND shelf ORDER BY ino LIMIT 1 OFFSET ?",
        INT(after), INT(count));
    DB_RUN(journal, "UPDATE backlog SET shelf = NULL WHERE ino > ? AND ino < ? AND shelf",
           INT(after), INT(first_left ?: INT64_MAX));
    return first_left ? first_left - 1 : 0;
}

void shelf_take_changed(struct journal *journal, int64_t cut)
{
    if (has_any(journal))
        DB_RUN(journal,
               "UPDATE backlog SET shelf = NULL WHERE shelf AND ino IN (SELECT ino FROM backlog "
               "WHERE cut <= ?1 UNION ALL SELECT ino FROM former_nodes WHERE since <= ?1)",
               INT(cut));
}

void shelf_take_directory(struct journal *journal, int64_t directory)
{
    DB_RUN(journal, "UPDATE backlog SET shelf = NULL WHERE " IS_PARKED "AND shelf = ?",
           INT(directory));
}

void shelf_take_all(struct journal *journal)
{
    DB_RUN(journal, "UPDATE backlog SET shelf = NULL WHERE " IS_PARKED "AND shelf > 0");
}
