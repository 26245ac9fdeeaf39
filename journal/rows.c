#include "journal/rows.h"

#include "journal/db.h"

#define SLOTS 251
#define SLOT(number) ((uint64_t)(number) % SLOTS)

struct rows {
    struct node nodes[SLOTS];
    struct version versions[SLOTS];
    struct backlog_mark marks[SLOTS];
};

static void drop_row(void *journal, G_GNUC_UNUSED int change, G_GNUC_UNUSED const char *database,
                     const char *table, sqlite3_int64 number)
{
    struct rows *rows = DB_MEMORY(journal, CACHE_ROWS, struct rows);
    if (g_str_equal(table, "nodes"))
        rows->nodes[SLOT(number)].ino = 0;
    else if (g_str_equal(table, "contents"))
        rows->versions[SLOT(number)].id = 0;
    else if (g_str_equal(table, "backlog"))
        rows->marks[SLOT(number)].ino = 0;
}

void rows_watch(struct journal *journal)
{
    sqlite3_update_hook(db_handle(journal), drop_row, journal);
}

static struct rows *rows_for(struct journal *journal, int64_t number)
{
    bool usable = number && db_is_sole_writer(journal) && !journal_has_failed(journal);
    return usable ? DB_MEMORY(journal, CACHE_ROWS, struct rows) : NULL;
}

struct node *rows_node(struct journal *journal, int64_t ino)
{
    struct rows *rows = rows_for(journal, ino);
    return rows ? &rows->nodes[SLOT(ino)] : NULL;
}

struct version *rows_version(struct journal *journal, int64_t id)
{
    struct rows *rows = rows_for(journal, id);
    return rows ? &rows->versions[SLOT(id)] : NULL;
}

struct backlog_mark *rows_mark(struct journal *journal, int64_t ino)
{
    struct rows *rows = rows_for(journal, ino);
    return rows ? &rows->marks[SLOT(ino)] : NULL;
}
