#include "journal/nested.h"

#include "journal/db.h"

GArray *nested_volumes(struct journal *journal)
{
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
