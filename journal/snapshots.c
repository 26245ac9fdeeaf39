#include "journal/snapshots.h"

#include "base/path.h"
#include "base/scope.h"
#include "journal/db.h"

int64_t snapshot_event(struct journal *journal, const char *name)
{
    return DB_NUMBER(journal, "SELECT event FROM snapshots WHERE name = ?", TEXT(name));
}

bool snapshot_is_wanted(struct journal *journal, const char *name)
{
    return DB_NUMBER(
        journal,
        "SELECT coalesce((SELECT op = 'snapshot' FROM history WHERE op IN ('snapshot', "
        "'snapshot-delete') AND detail = ?1 "
        "AND seq > (SELECT coalesce(max(last_event), 0) FROM records) ORDER BY seq DESC), "
        "(SELECT 1 FROM snapshots WHERE name = ?1))",
        TEXT(name));
}

void snapshots_visit(struct journal *journal, void (*visit)(void *, const char *, int64_t, int64_t),
                     void *context)
{
    FOR_ROWS(row, journal,
             "SELECT name, event, time FROM snapshots JOIN history ON seq = event ORDER BY event")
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
    DB_RUN(journal, "DELETE FROM clone_entries WHERE parent BETWEEN ? AND ?", INT(root), INT(last));
    DB_RUN(journal, "DELETE FROM clone_nodes WHERE ino BETWEEN ? AND ?", INT(root), INT(last));
    DB_RUN(journal, "INSERT INTO snapshots VALUES (?, ?, ?)", TEXT(name), INT(root), INT(event));
    tree_announce(journal, SNAPSHOTS_INO, name);
    entry_put(journal, &(struct entry){SNAPSHOTS_INO, root, (char *)name, NULL}, false);
}

void snapshots_follow_events(struct journal *journal, int64_t after)
{
    /* As entries, with the event's number for an inode and "parent" set for a creation. */
    g_autoptr(GPtrArray) events =
        db_entries(journal, DB_QUERY(journal,
                                     "SELECT op = 'snapshot', detail, NULL, seq FROM history WHERE "
                                     "seq > ? AND op IN ('snapshot', 'snapshot-delete') "
                                     "AND detail IS NOT NULL ORDER BY seq",
                                     INT(after)));
    FOR_EACH(struct entry, event, events) {
        drop(journal, event->name);
        if (event->parent && path_name_is_safe(event->name))
            take(journal, event->name, event->ino);
    }
}
