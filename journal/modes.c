#include "journal/modes.h"

#include "journal/db.h"

#define DEBTS "FROM settings WHERE name > 'mode_debt:' AND name < 'mode_debt;'"
#define DEBTOR "CAST(substr(name, 11) AS INTEGER)"

void mode_debt_set(struct journal *journal, int64_t ino, enum mode_debt debt)
{
    if (debt)
        DB_RUN(journal, "REPLACE INTO settings VALUES ('mode_debt:' || ?, ?)", INT(ino), INT(debt));
    else
        DB_RUN(journal, "DELETE FROM settings WHERE name = 'mode_debt:' || ?", INT(ino));
}

GArray *mode_debts(struct journal *journal, enum mode_debt least)
{
    return DB_NUMBERS(journal, "SELECT " DEBTOR " " DEBTS " AND value >= ?", INT(least));
}

GArray *parked_inodes(struct journal *journal, bool only_held)
{
    return DB_NUMBERS(journal, "SELECT ino FROM parked WHERE held OR NOT ?", INT(only_held));
}

void mode_debts_park(struct journal *journal)
{
    DB_RUN(journal, "INSERT OR IGNORE INTO parked (ino, path, errnum, held) "
                    "SELECT " DEBTOR ", '', 0, 0 " DEBTS);
}

int64_t mode_pass_position(struct journal *journal)
{
    return setting_number(journal, "mode_pass");
}

bool mode_pass_is_running(struct journal *journal)
{
    int64_t position = mode_pass_position(journal);
    return position == MODE_PASS_DUE || position > 0;
}

void mode_pass_move(struct journal *journal, int64_t position)
{
    setting_set_number(journal, "mode_pass", position);
}

GArray *mode_pass_next(struct journal *journal, int limit)
{
    return DB_NUMBERS(journal,
                      "SELECT ino FROM places WHERE ino > ? AND kind = 0 ORDER BY ino LIMIT ?",
                      INT(MAX(mode_pass_position(journal), 0)), INT(limit));
}
