#include "journal/invariants.h"

#include "journal/damage.h"
#include "journal/db.h"

#define MOST_OF_A_KIND 10

static const char checks[] =
#include "journal/invariants.inc"
    ;

/* Runs the first statement, and moves the script on past it. */
static struct error *run_check(struct journal *journal, const char **script, GPtrArray *violations)
{
    sqlite3_stmt *row = NULL;
    if (sqlite3_prepare_v2(db_handle(journal), *script, -1, &row, script))
        return db_error(journal);
    for (int i = 0; i < MOST_OF_A_KIND && db_next(journal, row); i++)
        g_ptr_array_add(violations, g_strdup(db_text(row, 0)));
    sqlite3_finalize(row);
    return NULL;
}

struct error *journal_check(struct journal *journal, GPtrArray *violations)
{
    unsigned before = violations->len;
    const char *script = checks;
    struct flush_mark mark = flush_mark_read(journal_directory(journal));
    journal_enter(journal);
    if (journal_is_behind(journal, &mark))
        g_ptr_array_add(violations, g_strdup("J1: it has lost changes that were flushed"));
    struct error *error = run_check(journal, &script, violations);
    /* In a file that fails J1, the other answers would mean nothing. */
    for (bool sound = violations->len == before; sound && *script && !error;)
        error = run_check(journal, &script, violations);
    return journal_leave(journal, error);
}
