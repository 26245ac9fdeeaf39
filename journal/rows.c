#include "journal/rows.h"

#include "journal/db.h"

#define SLOTS 251
#define SLOT(number) ((uint64_t)(number) % SLOTS)

struct rows {
    struct node nodes[SLOTS];
    struct version versions[SLOTS];
    struct backlog_mark marks[SLOTS];
};

static void drop_row(void *context, G_GNUC_UNUSED int change, G_GNUC_UNUSED const char *database,
                     const char *table, sqlite3_int64 number)
{
    struct rows *rows = ((struct journal *)context)->rows;
    if (rows && g_str_equal(table, "nodes"))
        rows->nodes[SLOT(number)].ino = 0;
    else if (rows && g_str_equal(table, "contents"))
        rows->versions[SLOT(number)].id = 0;
    else if (rows && g_str_equal(table, "backlog"))
        rows->marks[SLOT(number)].ino = 0;
}

static bool has_slot(struct journal *journal, int64_t number)
{
    if (!number || !journal->sole_writer || journal->failure)
        return false;
    if (!journal->rows) {
        journal->rows = g_new0(struct rows, 1);
        sqlite3_update_hook(journal->db, drop_row, journal);
    }
    return true;
}

struct node *rows_node(struct journal *journal, int64_t ino)
{
    return has_slot(journal, ino) ? &journal->rows->nodes[SLOT(ino)] : NULL;
}

struct version *rows_version(struct journal *journal, int64_t id)
{
    return has_slot(journal, id) ? &journal->rows->versions[SLOT(id)] : NULL;
}

struct backlog_mark *rows_mark(struct journal *journal, int64_t ino)
{
    return has_slot(journal, ino) ? &journal->rows->marks[SLOT(ino)] : NULL;
}
