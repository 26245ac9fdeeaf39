/* Named values, and the counter that numbers inodes and versions. */
#include "journal/db.h"

char *setting_text(struct journal *journal, const char *name)
{
    return DB_TEXT(journal, "SELECT value FROM settings WHERE name = ?", TEXT(name));
}

int64_t setting_number(struct journal *journal, const char *name)
{
    return DB_NUMBER(journal, "SELECT value FROM settings WHERE name = ?", TEXT(name));
}

void setting_set_text(struct journal *journal, const char *name, const char *value)
{
    DB_RUN(journal, "REPLACE INTO settings VALUES (?, ?)", TEXT(name), TEXT(value));
}

void setting_set_number(struct journal *journal, const char *name, int64_t value)
{
    DB_RUN(journal, "REPLACE INTO settings VALUES (?, ?)", TEXT(name), INT(value));
}

void setting_remove(struct journal *journal, const char *name)
{
    DB_RUN(journal, "DELETE FROM settings WHERE name = ?", TEXT(name));
}

int64_t journal_id_bound(struct journal *journal)
{
    return MAX(setting_number(journal, "id_bound"), ROOT_INO + 1);
}

void journal_raise_id_bound(struct journal *journal, int64_t bound)
{
    if (bound > journal_id_bound(journal))
        setting_set_number(journal, "id_bound", bound);
    int64_t *next = DB_MEMORY(journal, STATE_NEXT_ID, int64_t);
    *next = MAX(*next, bound);
}

/* Numbers are reserved in ranges, so that most operations do not write the counter. */
int64_t journal_new_id(struct journal *journal)
{
    int64_t *next = DB_MEMORY(journal, STATE_NEXT_ID, int64_t);
    int64_t *bound = DB_MEMORY(journal, CACHE_ID_BOUND, int64_t);
    if (*next >= *bound) {
        *next = MAX(*next, journal_id_bound(journal));
        *bound = *next + 1024;
        setting_set_number(journal, "id_bound", *bound);
    }
    return (*next)++;
}
