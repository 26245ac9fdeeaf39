#include "journal/facts.h"

#include <string.h>

#include "base/acl.h"
#include "base/path.h"
#include "journal/checkpoint.h"
#include "journal/db.h"
#include "journal/notices.h"
#include "journal/operations.h"
#include "journal/rescues.h"
#include "journal/snapshots.h"
#include "journal/tree.h"

static bool is(const struct event *event, const char *op)
{
    return g_str_equal(event->op, op);
}

bool facts_checkpoint_in(const struct event *event, struct checkpoint_name *name)
{
    return checkpoint_name_parse(event->detail, name) &&
           is(event, name->is_base ? "prune" : "checkpoint");
}

/* A transaction's events do not say what exactly has changed. */
enum access_change facts_access_change_in(const struct event *event)
{
    if (is(event, "chown"))
        return event->has_actor && event->actor.uid == 0 ? GIVEN_BY_ROOT : CHANGED_OWNER;
    if (is(event, "chmod"))
        return event->detail ? CHANGED_MODE : CHANGED_OWNER;
    bool of_xattr = is(event, "setxattr") || is(event, "removexattr");
    return of_xattr && (!event->detail || g_str_equal(event->detail, XATTR_ACL_ACCESS))
               ? CHANGED_MODE
               : CHANGED_NOTHING;
}

static void translate(void *journal, const struct event *event)
{
    struct checkpoint_name name;
    if (event->version && (is(event, RESCUE_NOTICE) || is(event, RESCUE_QUIET)))
        replaced_put(journal, event);
    if (is(event, "apply")) {
        batch_key_put(journal, event->detail, event->sha256, event->seq);
    } else if (is(event, "checkpoint") || is(event, "prune")) {
        if (facts_checkpoint_in(event, &name))
            checkpoint_put(journal, &name, event->seq);
    } else if (is(event, "snapshot") || is(event, "snapshot-delete")) {
        snapshot_request(journal, event->detail, is(event, "snapshot"), event);
    } else if (!is(event, RESCUE_QUIET)) {
        notice_put(journal, event);
    }
}

/* A file's last write tells whether it still holds what a killed writer has left. */
static void find_leftovers(struct journal *journal, int64_t after)
{
    if (!DB_NUMBER(journal, "SELECT 1 FROM replaced"))
        return;
    DB_RUN(journal,
           "UPDATE replaced SET leftover = iif(detail IS ?, last.version, NULL) FROM "
           "(SELECT ino, max(seq) AS seq, version, detail FROM history WHERE seq > ? "
           "AND op = 'write' AND ino IN (SELECT ino FROM replaced) GROUP BY ino) last "
           "WHERE last.ino = replaced.ino AND seq > event",
           TEXT(WRITE_OF_KILLED), INT(after));
}

void facts_from_events(struct journal *journal, int64_t after)
{
    events_visit_rows(journal,
                      DB_QUERY(journal,
                               "SELECT * FROM history WHERE seq > ? "
                               "AND op IN ('conflict', 'set-aside', 'damage', 'lost', 'kept', "
                               "'apply', 'checkpoint', 'prune', 'snapshot', 'snapshot-delete') "
                               "ORDER BY seq",
                               INT(after)),
                      translate, journal);
    find_leftovers(journal, after);
}

/* An exchange moves two inodes, and its event has only one. The other has the first name now,
 * unless a later event of the operation has that inode or a directory above it. */
static void add_exchanged(struct journal *journal, int64_t id)
{
    FOR_ROWS(row, journal,
             "SELECT event, h.path FROM operation_changes CROSS JOIN history h ON seq = event "
             "WHERE operation = ? AND event > 0 AND moves AND op = 'exchange' AND h.path LIKE '/%'",
             INT(id))
        DB_RUN(journal,
               "INSERT INTO operation_changes SELECT operation, -event, ?, path, to_path, moves "
               "FROM operation_changes WHERE operation = ? AND event = ?",
               ID(tree_resolve(journal, db_text(row, 1) + 1)), INT(id), INT(db_int(row, 0)));
}

/* The last event only concludes the others. */
void facts_of_operation(struct journal *journal, int64_t id)
{
    DB_RUN(journal, "DELETE FROM operation_changes WHERE operation = ?", INT(id));
    DB_RUN(journal,
           "INSERT INTO operation_changes SELECT id, seq, ino, path, to_path, "
           "op IN ('rename', 'exchange') FROM operations CROSS JOIN history "
           "ON seq >= first_event AND seq < last_event "
           "WHERE id = ? AND last_event > coalesce((SELECT value FROM settings "
           "WHERE name = 'settled'), 0)",
           INT(id));
    add_exchanged(journal, id);
    g_autofree char *target =
        DB_TEXT(journal,
                "SELECT path FROM operations CROSS JOIN history ON seq = last_event "
                "WHERE id = ? AND op = 'promote' AND path LIKE '/%'",
                INT(id));
    if (target)
        promotion_watch_target(journal, id, target + 1);
}

void facts_of_waiting(struct journal *journal, int64_t id)
{
    DB_RUN(journal,
           "INSERT INTO waiting SELECT id, time, op, path, to_path, ino, uid, pid, command, "
           "version, size, sha256, detail FROM operations CROSS JOIN history ON seq = last_event "
           "WHERE id = ?",
           INT(id));
    DB_RUN(journal,
           "UPDATE history SET op = op || '-waits' "
           "WHERE seq = (SELECT last_event FROM operations WHERE id = ?)",
           INT(id));
}

/* Only this journal has known the key meanwhile, by the earlier event. */
void facts_of_conclusion(struct journal *journal, const struct event *event)
{
    if (!is(event, "apply"))
        return;
    DB_RUN(journal, "DELETE FROM batch_keys WHERE key = ?", TEXT(event->detail));
    batch_key_put(journal, event->detail, event->sha256, event->seq);
}

static void supersede(void *journal, const struct event *event)
{
    if (event->has_actor)
        promotions_note_change(journal, event);
}

void facts_from_format_1(struct journal *journal)
{
    facts_from_events(journal, 0);
    g_autoptr(GArray) open =
        DB_NUMBERS(journal,
                   "SELECT id FROM operations WHERE last_event > ? OR (last_event AND "
                   "coalesce(outcome NOT IN ('" OUTCOME_DONE "', '" OUTCOME_LOST "'), 1))",
                   INT(setting_number(journal, "settled")));
    for (unsigned i = 0; i < open->len; i++)
        facts_of_operation(journal, g_array_index(open, int64_t, i));
    int64_t oldest = DB_NUMBER(
        journal, "SELECT min(last_event) FROM promotion_targets JOIN operations ON id = operation");
    if (oldest)
        events_visit(journal, oldest, INT64_MAX, supersede, journal);
    setting_set_number(
        journal, "own_change",
        DB_NUMBER(journal, "SELECT seq FROM history WHERE command IS NOT NULL ORDER BY seq DESC"));
}

struct name_reader {
    struct journal *journal;
    name_change_visitor *visit;
    void *context;
    GArray *operations;      /* struct event_range, the next one last */
    GHashTable *directories; /* struct spelling, by their paths in events */
};

struct spelling {
    int64_t ino; /* 0 if the tree has no such name */
    char stored[];
};

struct event_range {
    int64_t first, last;
    bool is_ordered; /* the commit of a clone tells its changes in the order of their names */
};

/* NULL if the event belongs to no operation. */
static const struct event_range *operation_around(GArray *operations, int64_t seq)
{
    for (; operations->len > 0; g_array_set_size(operations, operations->len - 1)) {
        const struct event_range *next =
            &g_array_index(operations, struct event_range, operations->len - 1);
        if (seq <= next->last)
            return seq >= next->first ? next : NULL;
    }
    return NULL;
}

static struct spelling *spelling_new(int64_t ino, const char *above, const char *name)
{
    g_autofree char *path = path_join(above, name);
    struct spelling *spelling = g_malloc(sizeof *spelling + strlen(path) + 1);
    spelling->ino = ino;
    g_strlcpy(spelling->stored, path, strlen(path) + 1);
    return spelling;
}

/* The path as the store spells it, as far as the tree still has its names. */
static struct spelling *spelling_of(const struct name_reader *reader, const char *path)
{
    if (!*path)
        return spelling_new(ROOT_INO, "", "");
    g_autofree char *parent = path_parent(path);
    struct spelling *above = g_hash_table_lookup(reader->directories, parent);
    if (!above) {
        above = spelling_of(reader, parent);
        g_hash_table_insert(reader->directories, g_steal_pointer(&parent), above);
    }
    g_autoptr(entry_t) entry =
        above->ino ? entry_get(reader->journal, above->ino, path_name(path)) : NULL;
    return entry ? spelling_new(entry->ino, above->stored, entry_stored_name(entry))
                 : spelling_new(0, above->stored, path_name(path));
}

static void tell_name(const struct name_reader *reader, struct name_change change,
                      enum name_change_kind kind, const char *path)
{
    if (!path)
        return;
    g_autofree struct spelling *spelling = spelling_of(reader, path + (*path == '/'));
    change.kind = kind;
    change.path = spelling->stored;
    change.is_gone = !spelling->ino;
    reader->visit(reader->context, &change);
}

static void read_name_changes(void *context, const struct event *event)
{
    const struct name_reader *reader = context;
    const struct event_range *whole = operation_around(reader->operations, event->seq);
    struct name_change change = {.ino = event->ino,
                                 .turn = whole ? whole->last : event->seq,
                                 .line = !whole || whole->is_ordered ? event->seq : 0,
                                 .origin = whole ? ORIGIN_TRANSACTION : ORIGIN_CALL};
    bool renames = g_str_equal(event->op, "rename"), exchanges = g_str_equal(event->op, "exchange");
    if (renames || g_str_equal(event->op, "unlink") || g_str_equal(event->op, "rmdir"))
        tell_name(reader, change,
                  whole || g_strcmp0(event->detail, "replaced") == 0 ? NAME_LEFT : NAME_REMOVED,
                  event->path);
    if (renames || exchanges || g_str_equal(event->op, "link"))
        tell_name(reader, change, NAME_FILLED, event->to);
    if (g_str_equal(event->op, "write") ||
        (whole && event->version && g_str_equal(event->op, "utime")))
        tell_name(reader, change, NAME_WRITTEN, event->path);
    change.ino = 0;
    if (exchanges)
        tell_name(reader, change, NAME_FILLED, event->path);
}

void facts_visit_name_changes(struct journal *journal, int64_t after, int64_t last,
                              name_change_visitor *visit, void *context)
{
    g_autoptr(GArray) operations = g_array_new(FALSE, FALSE, sizeof(struct event_range));
    FOR_ROWS(row, journal,
             "SELECT first_event, last_event, kind = 'apply' FROM operations WHERE last_event > ? "
             "AND last_event <= ? ORDER BY last_event DESC",
             INT(after), INT(last))
        g_array_append_val(operations,
                           ((struct event_range){db_int(row, 0), db_int(row, 1), db_int(row, 2)}));
    g_autoptr(GHashTable) directories =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    events_visit(journal, after, last, read_name_changes,
                 &(struct name_reader){journal, visit, context, operations, directories});
}

GArray *facts_inputs_put_away(struct journal *journal)
{
    return DB_NUMBERS(journal, "SELECT c.ino FROM operation_changes c CROSS JOIN operations o "
                               "ON o.id = operation CROSS JOIN history h ON seq = last_event "
                               "WHERE o.kind = 'commit' AND c.ino AND c.path != h.path "
                               "AND instr(c.path, rtrim(h.path, '/') || '/') != 1");
}

void facts_delete(struct journal *journal, int64_t after, int64_t last)
{
#define DELETE_FROM(table) "DELETE FROM " table " WHERE event > ? AND event <= ?"
    static const char *const statements[] = {
        DELETE_FROM("notices"), DELETE_FROM("replaced"),
        DELETE_FROM("batch_keys") " AND event NOT IN (SELECT last_event FROM waiting CROSS JOIN "
                                  "operations ON id = operation)",
        DELETE_FROM("checkpoints"), DELETE_FROM("snapshot_requests")};
    for (size_t i = 0; i < G_N_ELEMENTS(statements); i++)
        DB_RUN(journal, statements[i], INT(after), INT(last));
}

/* A found file was looked at when its event was made. Any other got its name after the first record
 * that has its event. Where history is pruned, the inode's last change stands in. */
GArray *facts_stamped_early(struct journal *journal, int64_t margin, bool all_own)
{
    return DB_NUMBERS(
        journal,
        "WITH merged AS (SELECT seq, version, time, NULL AS recorded FROM history "
        "WHERE version IS NOT NULL UNION ALL SELECT last_event, NULL, NULL, time FROM records), "
        "timed AS (SELECT version, time, min(recorded) OVER (ORDER BY seq DESC) AS later "
        "FROM merged), "
        "taken AS (SELECT version AS content, "
        "min(iif(version >= ?3, time, coalesce(later, time))) AS moment "
        "FROM timed GROUP BY version) "
        "SELECT id FROM places LEFT JOIN taken ON content = version "
        "WHERE kind = 1 AND ino AND size > 0 "
        "AND (SELECT sha256 FROM contents c WHERE c.id = version) IS NOT NULL "
        "AND ((?2 AND version < ?3) OR mtime + ?1 > "
        "coalesce(moment, (SELECT ctime FROM nodes n WHERE n.ino = places.ino)))",
        INT(margin), INT(all_own), INT(FIRST_FOUND_ID));
}
