#include "journal/nested.h"

#include "journal/db.h"

/* Every change of the tree asks this, and nearly always there is none. */
static bool has_candidates(struct journal *journal)
{
    if (journal->none_nested)
        return false;
    bool any = DB_NUMBER(journal, "SELECT 1 FROM entries WHERE name = '.stagefs' AND +parent != ?",
                         INT(ROOT_INO));
    journal->none_nested = !any && journal->sole_writer;
    return any;
}

GArray *nested_volumes(struct journal *journal)
{
    if (!has_candidates(journal))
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
