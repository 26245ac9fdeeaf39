#include "journal/snapshots.h"

#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/db.h"
#include "journal/events.h"
#include "journal/queue.h"
#include "journal/record.h"

int64_t snapshot_event(struct journal *journal, const char *name)
{
    return DB_NUMBER(journal, "SELECT event FROM snapshots WHERE name = ?", TEXT(name));
}

void snapshot_request(struct journal *journal, const char *name, bool create,
                      const struct event *event)
{
    if (name)
        DB_RUN(journal, "INSERT INTO snapshot_requests VALUES (?, ?, ?, ?, NULL)", INT(event->seq),
               INT(event->time), TEXT(name), INT(create));
}

bool snapshot_is_wanted(struct journal *journal, const char *name)
{
    return DB_NUMBER(
        journal,
        "SELECT coalesce((SELECT creates FROM snapshot_requests WHERE name = ?1 "
        "AND event > (SELECT coalesce(max(last_event), 0) FROM records) ORDER BY event DESC), "
        "(SELECT 1 FROM snapshots WHERE name = ?1))",
        TEXT(name));
}

void snapshots_visit(struct journal *journal, void (*visit)(void *, const char *, int64_t, int64_t),
                     void *context)
{
    FOR_ROWS(row, journal,
             "SELECT s.name, event, time FROM snapshots s JOIN snapshot_requests USING (event) "
             "ORDER BY event")
        visit(context, db_text(row, 0), db_int(row, 1), db_int(row, 2));
}

static void drop(struct journal *journal, const char *name)
{
    int64_t root = DB_NUMBER(journal, "SELECT root FROM snapshots WHERE name = ?", TEXT(name));
    if (root)
        clone_drop(journal, root);
    DB_RUN(journal, "DELETE FROM snapshots WHERE name = ?", TEXT(name));
}

/* Its inodes are numbered apart from all that records name, since every mount makes its own. */
static void take(struct journal *journal, const char *name, int64_t event)
{
    clones_make_directory(journal, ROOT_INO, ".stagefs", CLONES_INO);
    clones_make_directory(journal, CLONES_INO, "snapshots", SNAPSHOTS_INO);
    int64_t root = MAX(setting_number(journal, "snapshot_inodes"), SNAPSHOTS_INO) + 1;
    int64_t last = clone_copy_tree(journal, root, ROOT_INO);
    setting_set_number(journal, "snapshot_inodes", last);
    DB_RUN(journal, "INSERT INTO snapshots VALUES (?, ?, ?)", TEXT(name), INT(root), INT(event));
    tree_announce(journal, SNAPSHOTS_INO, name);
    entry_put(journal, &(struct entry){SNAPSHOTS_INO, root, (char *)name, NULL}, false);
}

void snapshots_follow_requests(struct journal *journal, int64_t after)
{
    int64_t last = queue_next_last_event(journal);
    /* Without a new event the tree is as it was, so a cut that is made again copies nothing. */
    if (!DB_NUMBER(journal, "SELECT 1 FROM snapshot_requests WHERE event > ? AND event <= ?",
                   INT(after), INT(last)) ||
        setting_number(journal, "snapshots_as_of") == last)
        return;
    setting_set_number(journal, "snapshots_as_of", last);
    /* Only the last request for a name counts. */
    FOR_ROWS(row, journal,
             "SELECT name, max(event), creates FROM snapshot_requests WHERE event > ? "
             "AND event <= ? GROUP BY name ORDER BY 2",
             INT(after), INT(last)) {
        drop(journal, db_text(row, 0));
        if (db_int(row, 2) && path_name_is_safe(db_text(row, 0)))
            take(journal, db_text(row, 0), db_int(row, 1));
    }
}

GArray *snapshots_between(struct journal *journal, int64_t after, int64_t last)
{
    return DB_NUMBERS(journal, "SELECT event FROM snapshots WHERE event > ? AND event <= ?",
                      INT(after), INT(last));
}

bool snapshots_are_as_recorded(struct journal *journal)
{
    return !DB_NUMBER(journal, "SELECT 1 FROM snapshot_requests WHERE event > ?",
                      INT(record_last_event(journal, RECORD_STORED)));
}

bool snapshots_were_used(struct journal *journal)
{
    return setting_number(journal, "snapshot_inodes");
}

/* Each request to create one, with the next request for its name. */
#define LIVES                                                                                      \
    "(SELECT event, name, creates, lead(event) OVER (PARTITION BY name ORDER BY event) AS ended "  \
    "FROM snapshot_requests) WHERE creates "

GArray *snapshots_standing(struct journal *journal)
{
    return DB_NUMBERS(journal, "SELECT event FROM " LIVES "AND ended IS NULL");
}

/* Every commit asks, so the usual answer is found without a look at all requests. */
GArray *snapshots_deleted_in(struct journal *journal, int64_t after, int64_t last)
{
    if (!DB_NUMBER(journal, "SELECT 1 FROM snapshot_requests WHERE event > ?", INT(after)))
        return g_array_new(FALSE, FALSE, sizeof(int64_t));
    return DB_NUMBERS(journal, "SELECT event FROM " LIVES "AND ended > ? AND ended <= ?",
                      INT(after), INT(last));
}

static void drop_by_event(struct journal *journal, int64_t event)
{
    g_autofree char *name =
        DB_TEXT(journal, "SELECT name FROM snapshots WHERE event = ?", INT(event));
    if (name)
        drop(journal, name);
}

bool snapshots_drop_deleted(struct journal *journal)
{
    g_autoptr(GArray) events =
        snapshots_deleted_in(journal, record_last_event(journal, RECORD_STORED), INT64_MAX);
    for (unsigned i = 0; i < events->len; i++)
        drop_by_event(journal, g_array_index(events, int64_t, i));
    return events->len > 0;
}

GPtrArray *snapshot_lacking(struct journal *journal, int64_t event)
{
    g_autoptr(GArray) inodes = DB_NUMBERS(
        journal,
        "SELECT ino FROM snapshots CROSS JOIN nodes n ON tx = root "
        "LEFT JOIN contents c ON c.id = version WHERE event = ? AND nlink > 0 AND "
        "iif(mode & 61440 = 16384, NOT listed, version IS NOT NULL AND n.size > 0 AND (refused OR "
        "NOT EXISTS (SELECT 1 FROM places p WHERE p.version = n.version AND kind IN (1, 2))))",
        INT(event));
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    for (unsigned i = 0; i < inodes->len; i++) {
        char *path = tree_path(journal, g_array_index(inodes, int64_t, i));
        if (path)
            g_ptr_array_add(paths, path);
    }
    return paths;
}

char *snapshot_describe_gap(struct journal *journal, int64_t event)
{
    g_autoptr(GPtrArray) lacking = snapshot_lacking(journal, event);
    if (lacking->len == 0)
        return NULL;
    g_auto(GStrv) parts = g_strsplit(lacking->pdata[0], "/", 4); /* .stagefs/snapshots/NAME/... */
    return g_strdup_printf("the store lacks the content of /%s",
                           g_strv_length(parts) == 4 ? parts[3] : "");
}

GHashTable *snapshots_versions(struct journal *journal)
{
    GHashTable *versions = g_hash_table_new(NULL, NULL);
    FOR_ROWS(row, journal,
             "SELECT version FROM nodes WHERE tx > ? AND nlink > 0 AND version IS NOT NULL",
             INT(SNAPSHOTS_INO))
        g_hash_table_add(versions, KEY(db_int(row, 0)));
    return versions;
}

void snapshot_fail_operation(struct journal *journal, int64_t event, const char *cause)
{
    DB_RUN(journal,
           "UPDATE operations SET first_event = NULL, last_event = NULL, outcome = 'failed', "
           "cause = ? WHERE last_event = ?",
           TEXT(cause), INT(event));
}

static struct event add_event(struct journal *journal, const char *op, const char *name)
{
    struct event event = {.op = op, .path = "/", .detail = name};
    event_add(journal, &event);
    return event;
}

void snapshot_adopt_deletion(struct journal *journal, int64_t event, bool is_writer)
{
    g_autofree char *name =
        DB_TEXT(journal, "SELECT name FROM " LIVES "AND ended IS NULL AND event = ?", INT(event));
    drop_by_event(journal, event);
    if (!name || !is_writer)
        return;
    struct event deletion = add_event(journal, "snapshot-delete", name);
    snapshot_request(journal, name, false, &deletion);
    commit_request(journal);
}

/* Every reader of a record takes a snapshot at its event, unless the same record deletes it. A
 * later request for that name has done so already. */
bool snapshot_withdraw(struct journal *journal, int64_t event, const char *cause)
{
    if (DB_NUMBER(journal, "SELECT 1 FROM records WHERE last_event >= ?", INT(event)))
        return false;
    g_autofree char *name =
        DB_TEXT(journal, "SELECT name FROM snapshot_requests WHERE event = ?", INT(event));
    if (snapshot_event(journal, name) == event)
        drop(journal, name);
    struct event last = add_event(journal, "snapshot-refused", name);
    if (DB_NUMBER(journal, "SELECT max(event) FROM snapshot_requests WHERE name = ?", TEXT(name)) ==
        event) {
        last = add_event(journal, "snapshot-delete", name);
        snapshot_request(journal, name, false, &last);
    }
    DB_RUN(journal, "UPDATE snapshot_requests SET withdrawn = ? WHERE event = ?", INT(last.seq),
           INT(event));
    snapshot_fail_operation(journal, event, cause);
    return true;
}

bool snapshots_split_at(struct journal *journal, int64_t last)
{
    return DB_NUMBER(
        journal, "SELECT 1 FROM snapshot_requests WHERE event <= ?1 AND withdrawn > ?1", INT(last));
}
