#include "journal/checkpoint.h"

#include "journal/backlog.h"
#include "journal/db.h"
#include "journal/record.h"

/* Costs are in events. A commit costs more, since its record and its note take requests. */
#define COST_OF_COMMIT 50
#define LEAST_COST 50000
/* Each checkpoint is written whole, so they get rarer as the volume grows. */
#define GROWTH_BETWEEN 8

bool checkpoint_is_possible(struct journal *journal)
{
    struct record_head head;
    return record_head_get(journal, 0, &head) && head.state == RECORD_DONE &&
           backlog_is_empty(journal) && event_last(journal) == head.last_event;
}

static struct checkpoint_name name_in(sqlite3_stmt *row)
{
    struct checkpoint_name name = {.commit = db_int(row, 1), .is_base = db_int(row, 2)};
    g_strlcpy(name.sha256, db_text(row, 3) ?: "", sizeof name.sha256);
    return name;
}

GArray *checkpoints_announced(struct journal *journal, int64_t after, int64_t last)
{
    GArray *names = g_array_new(FALSE, FALSE, sizeof(struct checkpoint_name));
    FOR_ROWS(row, journal,
             "SELECT * FROM checkpoints WHERE event > ? AND event <= ? ORDER BY event", INT(after),
             INT(last)) {
        struct checkpoint_name name = name_in(row);
        g_array_append_val(names, name);
    }
    return names;
}

bool checkpoint_is_due(struct journal *journal)
{
    struct record_head head, since = {0};
    int64_t newest = DB_NUMBER(journal, "SELECT record FROM checkpoints ORDER BY event DESC");
    record_head_get(journal, 0, &head);
    if (newest)
        record_head_get(journal, newest, &since);
    int64_t cost =
        head.last_event - since.last_event + COST_OF_COMMIT * (head.number - since.number);
    return cost >= MAX(LEAST_COST, head.last_event / GROWTH_BETWEEN);
}

void checkpoint_put(struct journal *journal, const struct checkpoint_name *name, int64_t event)
{
    DB_RUN(journal, "INSERT INTO checkpoints VALUES (?, ?, ?, ?)", INT(event), INT(name->commit),
           INT(name->is_base), TEXT(name->sha256));
}

void checkpoint_announce(struct journal *journal, const struct checkpoint_name *name)
{
    g_autofree char *text = checkpoint_name_text(name);
    struct event event = {
        .op = name->is_base ? "prune" : "checkpoint", .path = "/", .detail = text};
    event_add(journal, &event);
    checkpoint_put(journal, name, event.seq);
    commit_request(journal);
}

struct checkpoint_name checkpoint_base(struct journal *journal)
{
    FOR_ROWS(row, journal,
             "SELECT * FROM checkpoints WHERE is_base AND event <= (SELECT last_event FROM records "
             "WHERE state = 3 ORDER BY number DESC) ORDER BY event DESC")
        return name_in(row);
    return (struct checkpoint_name){0};
}

bool checkpoint_is_announced_by(struct journal *journal, int64_t commit)
{
    return DB_NUMBER(journal,
                     "SELECT 1 FROM checkpoints WHERE event > (SELECT last_event FROM records "
                     "WHERE number = ?1 - 1) AND event <= (SELECT last_event FROM records "
                     "WHERE number = ?1)",
                     INT(commit));
}

void history_follow_pruning(struct journal *journal)
{
    struct record_head base;
    int64_t commit = checkpoint_base(journal).commit;
    if (!commit || commit >= DB_NUMBER(journal, "SELECT max(number) FROM records"))
        return;
    record_head_get(journal, commit, &base);
    events_delete(journal, 0, base.last_event);
    DB_RUN(journal, "DELETE FROM records WHERE number < ?", INT(commit));
    DB_RUN(journal, "DELETE FROM texts WHERE record <= ?", INT(commit));
    DB_RUN(journal, "DELETE FROM steps WHERE record <= ?", INT(commit));
    DB_RUN(journal, "DELETE FROM attempts WHERE record <= ?", INT(commit));
}
