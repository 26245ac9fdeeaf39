#include "journal/operations.h"

#include "base/path.h"
#include "base/scope.h"
#include "journal/db.h"
#include "journal/record.h"
#include "journal/snapshots.h"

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

static bool has_outcome(const struct operation *operation, const char *outcome)
{
    return g_strcmp0(operation->outcome, outcome) == 0;
}

bool operation_is_published(const struct operation *operation)
{
    return has_outcome(operation, OUTCOME_DONE) || has_outcome(operation, OUTCOME_PUBLISHED);
}

bool operation_is_lost(const struct operation *operation)
{
    return has_outcome(operation, OUTCOME_LOST);
}

void operation_set_outcome(struct operation *operation, const char *outcome, const char *cause)
{
    g_free(operation->outcome);
    g_free(operation->cause);
    operation->outcome = g_strdup(outcome);
    operation->cause = g_strdup(cause);
}

/* What an operation's events have changed. */
struct reach {
    GHashTable *inodes, *paths;
    GHashTable *moved_inodes, *moved_paths; /* with all that lies below them */
};

static void reach_clear(struct reach *reach)
{
    GHashTable *sets[] = {reach->inodes, reach->paths, reach->moved_inodes, reach->moved_paths};
    for (size_t i = 0; i < G_N_ELEMENTS(sets) && sets[i]; i++)
        g_hash_table_unref(sets[i]);
}

static void add_to_reach(void *context, const struct event *event)
{
    const struct reach *reach = context;
    bool moves = g_str_equal(event->op, "rename") || g_str_equal(event->op, "exchange");
    const char *paths[] = {event->path, event->to};
    g_hash_table_add(moves ? reach->moved_inodes : reach->inodes, GSIZE_TO_POINTER(event->ino));
    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++)
        if (paths[i])
            g_hash_table_add(moves ? reach->moved_paths : reach->paths, g_strdup(paths[i] + 1));
}

/* The last event only concludes the others. */
static void reach_load(struct journal *journal, const struct operation *operation,
                       struct reach *reach)
{
    *reach = (struct reach){
        g_hash_table_new(NULL, NULL), g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        g_hash_table_new(NULL, NULL), g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    events_visit(journal, operation->first_event - 1, operation->last_event - 1, add_to_reach,
                 reach);
}

static bool reach_has(struct journal *journal, const struct reach *reach, int64_t ino,
                      const char *path)
{
    if ((ino && g_hash_table_contains(reach->inodes, GSIZE_TO_POINTER(ino))) ||
        g_hash_table_contains(reach->paths, path))
        return true;
    for (int depth = 0; ino && depth <= TREE_MAX_DEPTH; ino = tree_parent(journal, ino), depth++)
        if (g_hash_table_contains(reach->moved_inodes, GSIZE_TO_POINTER(ino)))
            return true;
    for (g_autofree char *above = g_strdup(path); *above; path_pop(above))
        if (g_hash_table_contains(reach->moved_paths, above))
            return true;
    return false;
}

const struct parked *operation_find_parked(struct journal *journal,
                                           const struct operation *operation,
                                           const GPtrArray *parked)
{
    __attribute__((cleanup(reach_clear))) struct reach reach = {0};
    if (parked->len > 0)
        reach_load(journal, operation, &reach);
    FOR_EACH(struct parked, item, parked)
        if (reach_has(journal, &reach, item->ino, item->path))
            return item;
    return NULL;
}

/* What the first notice of a kind says about a file of the operation, or NULL. */
static char *find_notice(struct journal *journal, const struct operation *operation, const char *op)
{
    __attribute__((cleanup(reach_clear))) struct reach reach = {0};
    FOR_ROWS(row, journal,
             "SELECT ino, path, detail FROM history INDEXED BY history_notices WHERE seq > ? AND "
             "op IN ('conflict', 'set-aside', 'damage', 'lost') AND op = ? AND path LIKE '/%'",
             INT(operation->last_event), TEXT(op)) {
        if (!reach.inodes)
            reach_load(journal, operation, &reach);
        if (reach_has(journal, &reach, db_int(row, 0), db_text(row, 1) + 1))
            return g_strconcat(db_text(row, 1), ": ", db_text(row, 2), NULL);
    }
    return NULL;
}

static int64_t last_published_event(struct journal *journal)
{
    struct record_head head;
    record_head_get(journal, 0, &head);
    if (head.state != RECORD_DONE && head.number > 1)
        record_head_get(journal, head.number - 1, &head);
    return head.state == RECORD_DONE ? head.last_event : 0;
}

bool operation_settle(struct journal *journal, struct operation *operation, const GPtrArray *parked)
{
    if (operation_is_published(operation) || operation_is_lost(operation))
        return true;
    if (!operation->last_event || operation->last_event > last_published_event(journal))
        return false;
    g_autofree char *loss = g_strcmp0(operation->kind, "snapshot") == 0
                                ? snapshot_describe_gap(journal, operation->last_event)
                                : find_notice(journal, operation, "lost");
    if (!loss && operation_find_parked(journal, operation, parked))
        return false;
    g_autofree char *conflict = find_notice(journal, operation, "conflict");
    operation_set_outcome(operation,
                          loss              ? OUTCOME_LOST
                          : operation->plan ? OUTCOME_PUBLISHED
                                            : OUTCOME_DONE,
                          loss ? loss : conflict);
    operation_put(journal, operation);
    return true;
}

void operations_settle(struct journal *journal)
{
    int64_t settled = setting_number(journal, "settled");
    g_autoptr(GArray) ids = DB_NUMBERS(
        journal,
        "SELECT id FROM operations WHERE last_event > ? AND last_event <= ? ORDER BY last_event",
        INT(settled), INT(last_published_event(journal)));
    if (ids->len == 0)
        return;
    g_autoptr(GPtrArray) parked = parked_list(journal, -1);
    bool all = true;
    for (unsigned i = 0; i < ids->len; i++) {
        AUTO_OPERATION operation = {0};
        operation_get(journal, g_array_index(ids, int64_t, i), NULL, &operation);
        all &= operation_settle(journal, &operation, parked);
        settled = all ? operation.last_event : settled;
    }
    setting_set_number(journal, "settled", settled);
}

bool operation_is_superseded(struct journal *journal, const struct operation *operation,
                             const char *path)
{
    FOR_ROWS(row, journal,
             "SELECT path, to_path FROM history WHERE seq > ? AND command IS NOT NULL AND op IN "
             "('write', 'unlink', 'rmdir', 'rename', 'exchange')",
             INT(operation->last_event))
        for (int column = 0; column < 2; column++) {
            const char *changed = db_text(row, column);
            if (changed && (path_within(changed + 1, path) || path_within(path, changed + 1)))
                return true;
        }
    return false;
}
