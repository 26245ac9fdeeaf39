#include "journal/scratch.h"

#include "journal/db.h"

void scratch_remember(struct journal *journal, const char *key)
{
    DB_RUN(journal, "REPLACE INTO scratch VALUES (?)", TEXT(key));
}

void scratch_forget(struct journal *journal, const char *key)
{
    DB_RUN(journal, "DELETE FROM scratch WHERE key = ?", TEXT(key));
}

GPtrArray *scratch_remembered(struct journal *journal)
{
    GPtrArray *keys = g_ptr_array_new_with_free_func(g_free);
    FOR_ROWS(row, journal, "SELECT key FROM scratch")
        g_ptr_array_add(keys, g_strdup(db_text(row, 0)));
    return keys;
}
