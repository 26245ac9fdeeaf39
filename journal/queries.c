#include "journal/queries.h"

#include <string.h>

#include "base/scope.h"
#include "journal/db.h"
#include "journal/steps.h"
#include "journal/tree.h"

/* Each followed name costs time at every rename in history. */
#define MOST_FOLLOWED 64

struct search {
    const struct event_filter *filter;
    event_visitor *visit;
    void *context;
    GHashTable *inodes; /* that the path has meant, each with its latest name; NULL for all */
};

static bool is_in_period(const struct event_filter *filter, const struct event *event)
{
    if (event->seq <= filter->placed)
        return event->seq > filter->period_after && event->seq <= filter->period_last;
    return event->time >= filter->since && (!filter->until || event->time <= filter->until);
}

static bool passes(const struct event_filter *filter, const struct event *event)
{
    return event->seq > filter->after && is_in_period(filter, event) &&
           (filter->uid < 0 || (event->has_actor && event->actor.uid == filter->uid)) &&
           (!filter->command || g_str_equal(filter->command, event->actor.command)) &&
           (!filter->op || g_ascii_strcasecmp(filter->op, event->op) == 0) &&
           (!filter->sha256 || (event->sha256 && g_str_has_prefix(event->sha256, filter->sha256)));
}

static char *moved_name(const char *name, const char *from, const char *to)
{
    return name && from && to && path_within(name, from)
               ? g_strconcat(to, name + strlen(from), NULL)
               : NULL;
}

static bool is_rename(const struct event *event)
{
    return g_str_equal(event->op, "rename") || g_str_equal(event->op, "exchange");
}

char *event_moves_name(const struct event *event, const char *name)
{
    char *next = is_rename(event) ? moved_name(name, event->path, event->to) : NULL;
    return next || !g_str_equal(event->op, "exchange") ? next
                                                       : moved_name(name, event->to, event->path);
}

/* Whether a rename carries one of the followed inodes along. */
static bool follow_rename(const struct search *search, const struct event *event)
{
    bool carried = false;
    if (g_hash_table_size(search->inodes) > MOST_FOLLOWED || !is_rename(event))
        return false;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, search->inodes);
    for (void *name; g_hash_table_iter_next(&iterator, NULL, &name);) {
        char *next = event_moves_name(event, name);
        if (next)
            g_hash_table_iter_replace(&iterator, next);
        carried |= next != NULL;
    }
    return carried;
}

static void consider(void *context, const struct event *event)
{
    const struct search *search = context;
    bool concerns = !search->inodes || follow_rename(search, event);
    if (search->inodes && g_hash_table_contains(search->inodes, KEY(event->ino))) {
        bool gone =
            g_strv_contains((const char *[]){"unlink", "rmdir", "outside-delete", NULL}, event->op);
        g_hash_table_insert(search->inodes, KEY(event->ino),
                            gone ? NULL : g_strdup(event->to ? event->to : event->path));
        concerns = true;
    }
    if ((concerns ||
         (!event->ino && event->path && path_within(event->path, search->filter->path))) &&
        passes(search->filter, event))
        search->visit(search->context, event);
}

void events_search(struct journal *journal, const struct event_filter *filter, event_visitor *visit,
                   void *context)
{
    struct search search = {filter, visit, context, NULL};
    if (!filter->path || g_str_equal(filter->path, "/")) {
        events_visit(journal, filter->after, INT64_MAX, consider, &search);
        return;
    }
    g_autoptr(GHashTable) inodes = search.inodes = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    g_autofree char *low = g_strconcat(filter->path, "/", NULL),
                    *high = g_strconcat(filter->path, "0", NULL);
    int64_t last = event_last(journal), present = tree_resolve(journal, filter->path + 1);
    g_autoptr(GString) list = g_string_new("[0");
    FOR_ROWS(row, journal,
             "WITH RECURSIVE below (ino) AS (VALUES (?2) UNION SELECT e.ino FROM below CROSS JOIN "
             "entries e ON parent = below.ino) "
             "SELECT ino FROM below UNION SELECT ino FROM history WHERE path = ?1 OR to_path = ?1 "
             "OR (path > ?3 AND path < ?4) OR (to_path > ?3 AND to_path < ?4)",
             TEXT(filter->path), INT(present), TEXT(low), TEXT(high)) {
        if (db_int(row, 0) && g_hash_table_insert(inodes, KEY(db_int(row, 0)), NULL))
            g_string_append_printf(list, ",%" G_GINT64_FORMAT, db_int(row, 0));
    }
    g_string_append_c(list, ']');
    bool are_few = g_hash_table_size(inodes) <= 4 * HISTORY_PAGE;
    events_visit_pages(journal, 0, last, are_few ? list->str : NULL, consider, &search);
}

void events_of_notices_visit(struct journal *journal, int limit, event_visitor *visit,
                             void *context)
{
    events_visit_rows(
        journal,
        DB_QUERY(journal,
                 "SELECT * FROM history WHERE seq IN "
                 "(SELECT event FROM notices ORDER BY event DESC LIMIT ?) ORDER BY seq",
                 INT(limit)),
        visit, context);
}

void events_span(struct journal *journal, int64_t *first, int64_t *last)
{
    FOR_ROWS(row, journal, "SELECT min(time), max(time) FROM history") {
        *first = db_int(row, 0);
        *last = db_int(row, 1);
    }
}

int64_t commit_of_event(struct journal *journal, int64_t seq)
{
    return DB_NUMBER(journal,
                     "SELECT number FROM records WHERE last_event >= ? ORDER BY last_event, number",
                     INT(seq));
}

void steps_visit(struct journal *journal, int64_t commit,
                 void (*visit)(void *, const struct step_row *), void *context)
{
    FOR_ROWS(row, journal,
             "SELECT op, source, target, outcome, checked, cause FROM steps WHERE record = ?",
             INT(commit))
        visit(context,
              &(struct step_row){db_text(row, 0), db_text(row, 1), db_text(row, 2),
                                 step_outcome_names[(uint64_t)db_int(row, 3) % STEP_OUTCOMES],
                                 db_text(row, 4), db_text(row, 5)});
}

void files_visit(struct journal *journal, void (*visit)(void *, const struct file_row *),
                 void *context)
{
    FOR_ROWS(row, journal,
             "SELECT path, mode, uid, gid, version, sha256, target, ino FROM files ORDER BY path")
        visit(context,
              &(struct file_row){db_text(row, 0), db_int(row, 1), db_int(row, 2), db_int(row, 3),
                                 db_int(row, 4), db_text(row, 5), db_text(row, 6), db_int(row, 7)});
}

void stored_files_visit(struct journal *journal, void (*visit)(void *, const struct file_row *),
                        void *context)
{
    FOR_ROWS(row, journal,
             "WITH RECURSIVE named (id, path, version) AS (VALUES (1, '', NULL) UNION ALL "
             "SELECT p.id, path || '/' || name, p.version FROM named CROSS JOIN places p ON parent "
             "= named.id "
             "WHERE parent != 1 OR name != '.stagefs') "
             "SELECT path, version, sha256 FROM named CROSS JOIN contents c ON c.id = version "
             "ORDER BY path")
        visit(context, &(struct file_row){.path = db_text(row, 0),
                                          .version = db_int(row, 1),
                                          .sha256 = db_text(row, 2)});
}

void hashed_files_measure(struct journal *journal, int64_t *files, int64_t *bytes)
{
    FOR_ROWS(row, journal,
             "SELECT count(*), sum(p.size) FROM places p CROSS JOIN contents c ON c.id = version "
             "WHERE kind = 1 AND sha256 IS NOT NULL") {
        *files = db_int(row, 0);
        *bytes = db_int(row, 1);
    }
}

GArray *directories_all(struct journal *journal)
{
    return DB_NUMBERS(
        journal, "SELECT ino FROM nodes WHERE mode & 61440 = 16384 AND nlink > 0 AND tx IS NULL");
}

GArray *files_never_read(struct journal *journal)
{
    return DB_NUMBERS(journal, "SELECT ino FROM nodes CROSS JOIN contents c ON c.id = version "
                               "WHERE nlink > 0 AND tx IS NULL AND home = 0 AND sha256 IS NULL");
}

int64_t oldest_snapshot_commit(struct journal *journal)
{
    int64_t event = DB_NUMBER(journal, "SELECT min(event) FROM snapshots");
    return event ? commit_of_event(journal, event) : 0;
}

void failures_visit(struct journal *journal, int limit,
                    void (*visit)(void *, int64_t, int64_t, const char *, const char *),
                    void *context)
{
    FOR_ROWS(row, journal,
             "SELECT record, time, NULL, error FROM attempts UNION ALL "
             "SELECT record, time, coalesce(target, source), cause FROM steps "
             "CROSS JOIN records ON number = record WHERE outcome != 1 ORDER BY 2 DESC LIMIT ?",
             INT(limit))
        visit(context, db_int(row, 0), db_int(row, 1), db_text(row, 2), db_text(row, 3));
}
