#include "journal/doomed.h"

#include "journal/db.h"

enum doom doom_of(struct journal *journal, int64_t version)
{
    return DB_NUMBER(journal, "SELECT doom FROM doomed WHERE version = ?", INT(version));
}

void doom_version(struct journal *journal, int64_t version, enum doom doom)
{
    DB_RUN(journal,
           "INSERT INTO doomed VALUES (?1, ?2) ON CONFLICT DO UPDATE SET doom = ?2 WHERE doom < ?2",
           INT(version), INT(doom));
}

GArray *doomed_for_good(struct journal *journal)
{
    return DB_NUMBERS(journal, "SELECT version FROM doomed WHERE doom >= ?", INT(DOOM_GIVEN_UP));
}

void doomed_end_commit(struct journal *journal)
{
    DB_RUN(journal,
           "DELETE FROM doomed WHERE doom = ? OR NOT EXISTS "
           "(SELECT 1 FROM places p WHERE p.version = doomed.version)",
           INT(DOOM_PLANNED));
}
