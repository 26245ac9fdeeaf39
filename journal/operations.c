#include "journal/operations.h"

#include "base/path.h"
#include "base/scope.h"
#include "journal/db.h"
#include "journal/facts.h"
#include "journal/places.h"
#include "journal/record.h"
#include "journal/snapshots.h"
#include "journal/waiting.h"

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

static bool has_outcome(const struct operation *operation, const char *outcome)
{
    return g_strcmp0(operation->outcome, outcome) == 0;
}

void operation_put(struct journal *journal, struct operation *operation)
{
    operation->id = operation->id ? operation->id : journal_new_id(journal);
    /* The id may stem from a trial that was rolled back. */
    journal_raise_id_bound(journal, operation->id + 1);
    DB_RUN(journal, "REPLACE INTO operations VALUES (?, ?, ?, ?, ?, ?, ?, ?)", INT(operation->id),
           TEXT(operation->kind), TEXT(operation->key), TEXT(operation->plan),
           ID(operation->first_event), ID(operation->last_event), TEXT(operation->outcome),
           TEXT(operation->cause));
    if (has_outcome(operation, OUTCOME_DONE) || has_outcome(operation, OUTCOME_LOST))
        DB_RUN(journal, "DELETE FROM promotion_targets WHERE operation = ?", INT(operation->id));
}

void operation_conclude(struct journal *journal, struct operation *operation, int64_t before,
                        const struct actor *actor, struct event *event)
{
    event->has_actor = true;
    event->actor = *actor;
    event_add(journal, event);
    operation->first_event = before + 1;
    operation->last_event = event->seq;
    operation_put(journal, operation);
    facts_of_operation(journal, operation->id);
    commit_request(journal);
}

void batch_key_put(struct journal *journal, const char *key, const char *sha256, int64_t event)
{
    DB_RUN(journal, "INSERT OR IGNORE INTO batch_keys VALUES (?, ?, ?)", INT(event), TEXT(key),
           TEXT(sha256));
}

int64_t batch_key_find(struct journal *journal, const char *key, char **sha256)
{
    FOR_ROWS(row, journal, "SELECT event, sha256 FROM batch_keys WHERE key = ?", TEXT(key)) {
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
    FOR_ROWS(row, journal,
             "SELECT ino FROM operation_changes WHERE ino IS NOT NULL AND operation IN "
             "(SELECT id FROM operations WHERE last_event > ? UNION SELECT operation FROM waiting)",
             INT(seq))
        g_hash_table_add(inodes, KEY(db_int(row, 0)));
    return inodes;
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

/* What an operation has changed, as sets of inodes and of paths. */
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

static void reach_load(struct journal *journal, int64_t operation, struct reach *reach)
{
    *reach = (struct reach){
        g_hash_table_new(NULL, NULL), g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        g_hash_table_new(NULL, NULL), g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    FOR_ROWS(row, journal,
             "SELECT path, to_path, ino, moves FROM operation_changes WHERE operation = ?",
             INT(operation)) {
        bool moves = db_int(row, 3);
        g_hash_table_add(moves ? reach->moved_inodes : reach->inodes, KEY(db_int(row, 2)));
        for (int column = 0; column < 2 && db_text(row, column); column++)
            g_hash_table_add(moves ? reach->moved_paths : reach->paths,
                             g_strdup(db_text(row, column) + 1));
    }
}

/* Any of its names counts. */
static bool lies_in_moved(struct journal *journal, const struct reach *reach, int64_t ino)
{
    g_autoptr(GPtrArray) names = entries_of(journal, ino);
    FOR_EACH(struct entry, entry, names) {
        int64_t above = entry->parent;
        for (int depth = 0; above && depth <= TREE_MAX_DEPTH; depth++) {
            if (g_hash_table_contains(reach->moved_inodes, KEY(above)))
                return true;
            above = tree_parent(journal, above);
        }
    }
    return false;
}

/* Most operations meet no parked file and no notice, so their reach is loaded when it is needed. */
static bool reaches(struct journal *journal, const struct operation *operation, struct reach *reach,
                    int64_t ino, const char *path)
{
    if (!reach->inodes)
        reach_load(journal, operation->id, reach);
    if ((ino && g_hash_table_contains(reach->inodes, KEY(ino))) ||
        g_hash_table_contains(reach->paths, path))
        return true;
    if (ino && g_hash_table_size(reach->moved_inodes) > 0 &&
        (g_hash_table_contains(reach->moved_inodes, KEY(ino)) ||
         lies_in_moved(journal, reach, ino)))
        return true;
    for (g_autofree char *above = g_strdup(path); *above; path_pop(above))
        if (g_hash_table_contains(reach->moved_paths, above))
            return true;
    return false;
}

/* A file that cannot leave its place keeps that name from being as the operation has left it. */
static bool reaches_parked(struct journal *journal, const struct operation *operation,
                           struct reach *reach, const struct parked *item)
{
    if (reaches(journal, operation, reach, item->ino, item->path))
        return true;
    g_autoptr(GPtrArray) places = places_of_inode(journal, item->ino);
    FOR_EACH(struct place, place, places)
        if (place->kind == PLACE_FILE && reaches(journal, operation, reach, 0, place->path))
            return true;
    return false;
}

const struct parked *operation_find_parked(struct journal *journal,
                                           const struct operation *operation,
                                           const GPtrArray *parked)
{
    __attribute__((cleanup(reach_clear))) struct reach reach = {0};
    FOR_EACH(struct parked, item, parked)
        if (reaches_parked(journal, operation, &reach, item))
            return item;
    return NULL;
}

bool operation_reaches(struct journal *journal, const struct operation *operation, const char *path)
{
    __attribute__((cleanup(reach_clear))) struct reach reach = {0};
    return reaches(journal, operation, &reach, 0, path);
}

char *operation_some_path(struct journal *journal, const struct operation *operation)
{
    g_autofree char *path = DB_TEXT(
        journal,
        "SELECT coalesce(to_path, path) FROM operation_changes c WHERE operation = ? "
        "AND path LIKE '/%' ORDER BY (SELECT version FROM nodes WHERE ino = c.ino) IS NULL, "
        "event DESC LIMIT 1",
        INT(operation->id));
    return path ? g_strdup(path + 1) : NULL;
}

/* What the first notice of a kind says about a file of the operation, or NULL. */
static char *find_notice(struct journal *journal, const struct operation *operation, const char *op)
{
    __attribute__((cleanup(reach_clear))) struct reach reach = {0};
    FOR_ROWS(row, journal,
             "SELECT ino, path, detail FROM notices WHERE event > ? AND op = ? AND path LIKE '/%'",
             INT(operation->first_event), TEXT(op))
        if (reaches(journal, operation, &reach, db_int(row, 0), db_text(row, 1) + 1))
            return g_strconcat(db_text(row, 1), ": ", db_text(row, 2), NULL);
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
    if (!operation->last_event || operation->last_event > last_published_event(journal) ||
        operation_waits(journal, operation->id))
        return false;
    g_autofree char *gap = g_strcmp0(operation->kind, "snapshot") == 0
                               ? snapshot_describe_gap(journal, operation->last_event)
                               : find_notice(journal, operation, "lost");
    g_autofree char *loss = gap ? g_strconcat("a part of it is lost: ", gap, NULL) : NULL;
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
        if (operation_settle(journal, &operation, parked))
            DB_RUN(journal, "DELETE FROM operation_changes WHERE operation = ?", INT(operation.id));
        else
            all = false;
        settled = all ? operation.last_event : settled;
    }
    setting_set_number(journal, "settled", settled);
}

void promotion_watch_target(struct journal *journal, int64_t id, const char *path)
{
    DB_RUN(journal, "REPLACE INTO promotion_targets VALUES (?, ?, 0)", INT(id), TEXT(path));
    db_forget(journal, CACHE_NO_TARGETS);
}

static bool overlaps(const char *changed, const char *target)
{
    return changed && (path_within(changed + 1, target) || path_within(target, changed + 1));
}

void promotions_note_change(struct journal *journal, const struct event *change)
{
    static const char *const replacing[] = {"write", "unlink", "rmdir", "rename", "exchange", NULL};
    bool *none = DB_MEMORY(journal, CACHE_NO_TARGETS, bool);
    if (*none || !g_strv_contains(replacing, change->op))
        return;
    *none = true;
    FOR_ROWS(row, journal,
             "SELECT operation, ifnull(path, '') FROM promotion_targets WHERE NOT superseded") {
        *none = false;
        if (overlaps(change->path, db_text(row, 1)) || overlaps(change->to, db_text(row, 1)))
            DB_RUN(journal,
                   "UPDATE promotion_targets SET superseded = 1 WHERE operation = ? "
                   "AND (SELECT last_event FROM operations WHERE id = operation) < ?",
                   INT(db_int(row, 0)), INT(change->seq));
    }
}

bool operation_is_superseded(struct journal *journal, const struct operation *operation)
{
    return DB_NUMBER(journal, "SELECT superseded FROM promotion_targets WHERE operation = ?",
                     INT(operation->id));
}
