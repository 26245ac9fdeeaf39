/* A record names only content that is on the store. A file that the store has refused is in its
 * events, but its tree has the file's earlier content, or lacks it. */
#include "base/scope.h"
#include "journal/db.h"
#include "journal/queries.h"
#include "journal/rescues.h"

struct tracker {
    GHashTable *inodes; /* whose last event has other content than the tree */
    GPtrArray *paths;   /* their names, as of the event at hand */
};

static void forget(GPtrArray *paths, const char *path)
{
    unsigned at;
    if (path && g_ptr_array_find_with_equal_func(paths, path, g_str_equal, &at))
        g_ptr_array_remove_index_fast(paths, at);
}

static void carry_along(GPtrArray *paths, const struct event *event)
{
    for (unsigned i = 0; i < paths->len; i++) {
        char *next = event_moves_name(event, paths->pdata[i]);
        if (next) {
            g_free(paths->pdata[i]);
            paths->pdata[i] = next;
        }
    }
}

static void track(void *context, const struct event *event)
{
    static const char *const endings[] = {"unlink", "outside-delete", "outside-write", "lost",
                                          NULL};
    const struct tracker *tracker = context;
    const char *name = event->to ? event->to : event->path;
    if (event->to)
        carry_along(tracker->paths, event);
    if (g_strv_contains(endings, event->op)) {
        forget(tracker->paths, event->path);
    } else if (name && g_hash_table_contains(tracker->inodes, KEY(event->ino))) {
        forget(tracker->paths, name);
        g_ptr_array_add(tracker->paths, g_strdup(name));
    }
}

GPtrArray *unrecorded_paths(struct journal *past, const char *top)
{
    /* What an earlier writer had not published, its successor never showed. */
    int64_t after = DB_NUMBER(past, "SELECT max(last_event) FROM records WHERE writer != "
                                    "(SELECT writer FROM records ORDER BY number DESC LIMIT 1)");
    g_autoptr(GHashTable) inodes = g_hash_table_new(NULL, NULL);
    /* A file that is lost loses all its names with one event. */
    FOR_ROWS(row, past,
             "SELECT ino FROM (SELECT ino, version, max(seq) AS seq, "
             "1 + sum(op = 'link') - sum(op IN ('unlink', 'outside-delete')) AS names "
             "FROM history WHERE seq > ?1 AND version IS NOT NULL "
             "AND op NOT IN ('" RESCUE_NOTICE "', '" RESCUE_QUIET "') GROUP BY ino) last "
             "LEFT JOIN nodes n USING (ino) "
             "LEFT JOIN (SELECT ino, max(seq) AS lost FROM history "
             "WHERE seq > ?1 AND op = 'lost' GROUP BY ino) USING (ino) "
             "WHERE iif(n.nlink > 0, n.version != last.version, "
             "names > 0 AND coalesce(lost, 0) < last.seq)",
             INT(after))
        g_hash_table_add(inodes, KEY(db_int(row, 0)));
    struct tracker tracker = {inodes, g_ptr_array_new_with_free_func(g_free)};
    if (g_hash_table_size(inodes) > 0)
        events_visit(past, after, INT64_MAX, track, &tracker);
    for (unsigned i = tracker.paths->len; top && i-- > 0;) {
        const char *path = tracker.paths->pdata[i];
        if (!path_within(path + (*path == '/'), top))
            g_ptr_array_remove_index_fast(tracker.paths, i);
    }
    return tracker.paths;
}
