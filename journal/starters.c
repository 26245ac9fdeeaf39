#include "journal/starters.h"

#include "journal/db.h"

void starter_put(struct journal *journal, int64_t operation, uint32_t uid)
{
    DB_RUN(journal, "INSERT OR IGNORE INTO starters VALUES (?, ?)", INT(operation), INT(uid));
}

bool starter_get(struct journal *journal, int64_t operation, uint32_t *uid)
{
    FOR_ROWS(row, journal, "SELECT uid FROM starters WHERE operation = ?", INT(operation)) {
        *uid = db_int(row, 0);
        return true;
    }
    return false;
}

GArray *operation_directories(struct journal *journal, int64_t operation)
{
    return DB_NUMBERS(journal,
                      "SELECT DISTINCT parent FROM operation_changes CROSS JOIN entries "
                      "USING (ino) WHERE operation = ?",
                      INT(operation));
}

GArray *operation_moved_inodes(struct journal *journal, int64_t operation)
{
    return DB_NUMBERS(journal,
                      "SELECT DISTINCT ino FROM operation_changes "
                      "WHERE operation = ? AND moves AND ino IS NOT NULL",
                      INT(operation));
}
