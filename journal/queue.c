#include "journal/queue.h"

#include "base/io.h"
#include "journal/backlog.h"
#include "journal/db.h"
#include "journal/events.h"
#include "journal/former.h"

/* A commit takes an inode beyond its bound if that spares so many bytes of uploads. */
#define WORTH_AN_INODE (64 * KIB)

#define SELECT_CUT "SELECT number, last_event, next_id FROM cuts "

/* What has been changed since the newest cut that is queued or recorded. */
struct tail {
    bool known;
    struct queued_cut after;
    int64_t size; /* in events */
};

static struct queued_cut cut_from(struct journal *journal, sqlite3_stmt *row)
{
    struct queued_cut cut = {0};
    if (db_next(journal, row))
        cut = (struct queued_cut){db_int(row, 0), db_int(row, 1), db_int(row, 2)};
    sqlite3_reset(row);
    return cut;
}

static int64_t *bound_of(struct journal *journal)
{
    return DB_MEMORY(journal, STATE_QUEUE_BOUND, int64_t);
}

static int64_t measure(struct journal *journal, struct queued_cut after)
{
    int64_t recorded = DB_NUMBER(journal, "SELECT max(last_event) FROM records");
    int64_t inodes =
        DB_NUMBER(journal, "SELECT count(*) FROM backlog WHERE cut > ?", INT(after.number));
    return inodes * EVENTS_PER_INODE + event_last(journal) - MAX(after.last_event, recorded);
}

static struct tail *tail_of(struct journal *journal)
{
    struct tail *tail = DB_MEMORY(journal, CACHE_QUEUE_TAIL, struct tail);
    if (!tail->known) {
        tail->known = true;
        tail->after = cut_from(journal, DB_QUERY(journal, SELECT_CUT "ORDER BY number DESC"));
        tail->size = *bound_of(journal) ? measure(journal, tail->after) : 0;
    }
    return tail;
}

void queue_set_bound(struct journal *journal, int64_t inodes)
{
    *bound_of(journal) = inodes * EVENTS_PER_INODE;
    db_forget(journal, CACHE_QUEUE_TAIL);
}

/* Where the tail is not known, it will be measured with these changes. */
void queue_count(struct journal *journal, int inodes, int events)
{
    DB_MEMORY(journal, CACHE_QUEUE_TAIL, struct tail)->size += inodes * EVENTS_PER_INODE + events;
}

/* It stops at the bound, or a little beyond. */
static int count_below(struct journal *journal, int64_t directory)
{
    int64_t most = *bound_of(journal) / EVENTS_PER_INODE;
    g_autoptr(GArray) found = g_array_new(FALSE, FALSE, sizeof(int64_t));
    g_array_append_val(found, directory);
    for (unsigned i = 0; i < found->len && found->len <= most; i++)
        FOR_ROWS(row, journal, "SELECT ino FROM entries WHERE parent = ? LIMIT ?",
                 INT(g_array_index(found, int64_t, i)), INT(most))
            g_array_append_val(found, (int64_t){db_int(row, 0)});
    return (int)found->len - 1;
}

void queue_count_below(struct journal *journal, int64_t directory)
{
    queue_count(journal, count_below(journal, directory), 0);
}

void queue_cut_before_move(struct journal *journal, int64_t directory)
{
    int64_t bound = *bound_of(journal);
    if (bound && tail_of(journal)->size > 0 &&
        count_below(journal, directory) >= bound / EVENTS_PER_INODE)
        queue_cut(journal);
}

void queue_cut(struct journal *journal)
{
    struct tail *tail = tail_of(journal);
    struct queued_cut cut = {dirty_end_cut(journal), event_last(journal), journal_new_id(journal)};
    DB_RUN(journal, "INSERT INTO cuts VALUES (?, ?, ?, ?)", INT(cut.number), INT(cut.last_event),
           INT(cut.next_id), INT(tail->size));
    *tail = (struct tail){true, cut, 0};
}

void queue_cut_if_full(struct journal *journal)
{
    int64_t bound = *bound_of(journal);
    if (bound && tail_of(journal)->size >= bound)
        queue_cut(journal);
}

struct queued_cut queue_oldest(struct journal *journal)
{
    return cut_from(journal, DB_QUERY(journal, SELECT_CUT "ORDER BY number"));
}

struct queued_cut queue_newest(struct journal *journal)
{
    return tail_of(journal)->after;
}

int64_t queue_next_last_event(struct journal *journal)
{
    struct queued_cut oldest = queue_oldest(journal);
    return oldest.number ? oldest.last_event : event_last(journal);
}

void queue_remove(struct journal *journal, int64_t first, int64_t last)
{
    db_forget(journal, CACHE_QUEUE_TAIL);
    if (!DB_NUMBER(journal, "SELECT 1 FROM cuts WHERE number BETWEEN ? AND ?", INT(first),
                   INT(last)))
        return;
    DB_RUN(journal, "DELETE FROM cuts WHERE number BETWEEN ? AND ?", INT(first), INT(last));
    struct queued_cut before = cut_from(
        journal, DB_QUERY(journal, SELECT_CUT "WHERE number < ? ORDER BY number DESC", INT(first)));
    int64_t after = DB_NUMBER(journal, "SELECT min(number) FROM cuts WHERE number > ?", INT(last));
    former_forget_between(journal, before, after ?: INT64_MAX);
}

void queue_merge(struct journal *journal, int64_t first, int64_t last)
{
    DB_RUN(journal,
           "UPDATE cuts SET size = size + (SELECT ifnull(sum(size), 0) FROM cuts WHERE number "
           "BETWEEN ?1 AND ?2) WHERE number = (SELECT min(number) FROM cuts WHERE number > ?2)",
           INT(first), INT(last));
    queue_remove(journal, first, last);
}

void queue_merge_all(struct journal *journal)
{
    if (queue_newest(journal).number)
        queue_remove(journal, 0, INT64_MAX);
}

/* Cuts that hold local content which their inodes no longer have. */
struct span {
    int64_t first, last, bytes;
    int64_t excess; /* by how many inodes merging them would exceed the bound */
};

/* Adds the sizes to rows of first, last and bytes, and puts those first that gain the most. */
#define BEST_SPAN(rows)                                                                            \
    "SELECT *, max(1, ((SELECT ifnull(sum(size), 0) FROM cuts WHERE number BETWEEN first AND "     \
    "last) + ifnull((SELECT size FROM cuts WHERE number > last ORDER BY number), ?1) - ?2) / ?3) " \
    "AS excess FROM (" rows ") ORDER BY bytes / excess DESC, last LIMIT 1"
#define REPLACED                                                                                   \
    "FROM former_nodes f CROSS JOIN contents c ON c.id = version WHERE home != 0 AND NOT EXISTS "  \
    "(SELECT 1 FROM nodes n WHERE n.ino = f.ino AND n.version = c.id AND nlink > 0) "

static bool find_span(struct journal *journal, const char *query, struct span *span)
{
    int64_t tail = tail_of(journal)->size;
    FOR_ROWS(row, journal, query, INT(tail), INT(*bound_of(journal)), INT(EVENTS_PER_INODE)) {
        *span = (struct span){db_int(row, 0), db_int(row, 1), db_int(row, 2), db_int(row, 3)};
        return true;
    }
    return false;
}

void queue_skip_replaced(struct journal *journal)
{
    static const char query[] =
        BEST_SPAN("SELECT 0 AS first, until AS last, sum(c.size) AS bytes " REPLACED
                  "AND since <= (SELECT min(number) FROM cuts) GROUP BY +until");
    struct span span;
    while (queue_newest(journal).number && find_span(journal, query, &span) &&
           span.bytes / span.excess >= WORTH_AN_INODE)
        queue_merge(journal, span.first, span.last);
}

/* The base of a layer stays anyway. */
void queue_release_content(struct journal *journal, int64_t bytes)
{
    static const char query[] =
        BEST_SPAN("SELECT ifnull(since, 0) AS first, until AS last, sum(c.size) AS bytes " REPLACED
                  "AND c.size > 0 AND NOT EXISTS (SELECT 1 FROM contents WHERE base = c.id) "
                  "AND EXISTS (SELECT 1 FROM cuts WHERE number BETWEEN ifnull(since, 0) AND until) "
                  "GROUP BY 1, 2");
    for (struct span span; bytes > 0 && find_span(journal, query, &span); bytes -= span.bytes)
        queue_merge(journal, span.first, span.last);
}

/* A cut can do without the deleted file itself, but not without what another inode shares. */
bool queue_holds_back_deletions(struct journal *journal)
{
    return DB_NUMBER(
        journal,
        "WITH RECURSIVE held (ino, version) AS (SELECT ino, version FROM former_nodes f "
        "WHERE version IS NOT NULL AND NOT EXISTS (SELECT 1 FROM nodes n WHERE n.ino = f.ino "
        "AND n.version = f.version AND nlink > 0) "
        "UNION SELECT 0, base FROM held CROSS JOIN contents ON id = version WHERE base) "
        "SELECT 1 FROM held CROSS JOIN places p USING (version) "
        "WHERE (NOT held.ino OR p.ino IS NOT held.ino) "
        "AND NOT EXISTS (SELECT 1 FROM nodes WHERE ino = p.ino AND nlink > 0)");
}
