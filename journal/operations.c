#include "journal/operations.h"

#include "base/path.h"
#include "base/scope.h"
#include "journal/db.h"

void operation_clear(struct operation *operation)
{
    char *strings[] = {operation->kind, operation->key, operation->plan, operation->outcome,
                       operation->cause};
    for (size_t i = 0; i < G_N_ELEMENTS(strings); i++)
        g_free(strings[i]);
    *operation = (struct operation){0};
}

bool operation_get(struct journal *journal, int64_t id, const char *key,
                   struct operation *operation)
{
    *operation = (struct operation){0};
    if (!id)
        id = DB_NUMBER(journal, "SELECT max(id) FROM operations WHERE key = ?", TEXT(key));
    FOR_ROWS(row, journal, "SELECT * FROM operations WHERE id = ?", INT(id))
        *operation = (struct operation){id,
                                        g_strdup(db_text(row, 1)),
                                        g_strdup(db_text(row, 2)),
                                        g_strdup(db_text(row, 3)),
                                        db_int(row, 4),
                                        db_int(row, 5),
                                        g_strdup(db_text(row, 6)),
                                        g_strdup(db_text(row, 7))};
    return operation->id != 0;
}

void operation_put(struct journal *journal, struct operation *operation)
{
    operation->id = operation->id ? operation->id : journal_new_id(journal);
    journal_raise_id_bound(journal,
                           operation->id + 1); /* it may stem from a trial that was rolled back */
    DB_RUN(journal, "REPLACE INTO operations VALUES (?, ?, ?, ?, ?, ?, ?, ?)", INT(operation->id),
           TEXT(operation->kind), TEXT(operation->key), TEXT(operation->plan),
           ID(operation->first_event), ID(operation->last_event), TEXT(operation->outcome),
           TEXT(operation->cause));
}

int64_t operation_event_for_key(struct journal *journal, const char *key, char **sha256)
{
    FOR_ROWS(row, journal, "SELECT seq, sha256 FROM history WHERE op = 'apply' AND detail = ?",
             TEXT(key)) {
        *sha256 = g_strdup(db_text(row, 1));
        return db_int(row, 0);
    }
    return 0;
}

int64_t operation_with_event(struct journal *journal, int64_t seq)
{
    return DB_NUMBER(journal, "SELECT id FROM operations WHERE last_event = ?", INT(seq));
}

GHashTable *operations_inodes_after(struct journal *journal, int64_t seq)
{
    GHashTable *inodes = g_hash_table_new(NULL, NULL);
    FOR_ROWS(
        row, journal,
        "SELECT ino FROM operations CROSS JOIN history ON seq BETWEEN first_event AND last_event "
        "WHERE last_event > ? AND ino IS NOT NULL",
        INT(seq))
        g_hash_table_add(inodes, GSIZE_TO_POINTER(db_int(row, 0)));
    return inodes;
}

const struct parked *operation_find_parked(struct journal *journal,
                                           const struct operation *operation,
                                           const GPtrArray *parked)
{
    if (parked->len == 0)
        return NULL;
    g_autoptr(GHashTable) inodes = g_hash_table_new(NULL, NULL);
    FOR_ROWS(row, journal, "SELECT ino FROM history WHERE seq BETWEEN ? AND ? AND ino IS NOT NULL",
             INT(operation->first_event), INT(operation->last_event))
        g_hash_table_add(inodes, GSIZE_TO_POINTER(db_int(row, 0)));
    FOR_EACH(struct parked, item, parked)
        for (int64_t ino = item->ino, depth = 0; ino && depth <= TREE_MAX_DEPTH;
             ino = tree_parent(journal, ino), depth++)
            if (g_hash_table_contains(inodes, GSIZE_TO_POINTER(ino)))
                return item;
    return NULL;
}
