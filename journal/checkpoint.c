/* The names of checkpoints, and their part in history. */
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

GArray *checkpoints_announced(struct journal *journal, int64_t after, int64_t last)
{
    GArray *names = g_array_new(FALSE, FALSE, sizeof(struct checkpoint_name));
    struct checkpoint_name name;
    FOR_ROWS(row, journal,
             "SELECT detail FROM history INDEXED BY history_checkpoints "
             "WHERE op IN ('checkpoint', 'prune') AND seq > ? AND seq <= ? ORDER BY seq",
             INT(after), INT(last))
        if (checkpoint_name_parse(db_text(row, 0), &name))
            g_array_append_val(names, name);
    return names;
}

bool checkpoint_is_due(struct journal *journal)
{
    struct record_head head, since = {0};
    struct checkpoint_name newest;
    g_autofree char *text =
        DB_TEXT(journal, "SELECT detail FROM history INDEXED BY history_checkpoints "
                         "WHERE op IN ('checkpoint', 'prune') ORDER BY seq DESC");
    record_head_get(journal, 0, &head);
    if (checkpoint_name_parse(text, &newest))
        record_head_get(journal, newest.commit, &since);
    int64_t cost =
        head.last_event - since.last_event + COST_OF_COMMIT * (head.number - since.number);
    return cost >= MAX(LEAST_COST, head.last_event / GROWTH_BETWEEN);
}

void checkpoint_announce(struct journal *journal, const struct checkpoint_name *name)
{
    g_autofree char *text = checkpoint_name_text(name);
    event_add(
        journal,
        &(struct event){.op = name->is_base ? "prune" : "checkpoint", .path = "/", .detail = text});
    dirty_mark(journal, ROOT_INO); /* so that a commit follows and takes it in */
}

struct checkpoint_name checkpoint_base(struct journal *journal)
{
    struct checkpoint_name base;
    g_autofree char *text = DB_TEXT(
        journal,
        "SELECT detail FROM history INDEXED BY history_checkpoints "
        "WHERE op IN ('checkpoint', 'prune') AND op || '' = 'prune' AND seq <= "
        "(SELECT last_event FROM records WHERE state = 3 ORDER BY number DESC) ORDER BY seq DESC");
    return checkpoint_name_parse(text, &base) ? base : (struct checkpoint_name){0};
}

static void history_prune(struct journal *journal, int64_t commit)
{
    DB_RUN(journal,
           "DELETE FROM history WHERE seq <= (SELECT last_event FROM records WHERE number = ?)",
           INT(commit));
    DB_RUN(journal, "DELETE FROM records WHERE number < ?", INT(commit));
    DB_RUN(journal, "DELETE FROM texts WHERE record <= ?", INT(commit));
    DB_RUN(journal, "DELETE FROM steps WHERE record <= ?", INT(commit));
    DB_RUN(journal, "DELETE FROM attempts WHERE record <= ?", INT(commit));
}

void history_follow_pruning(struct journal *journal)
{
    int64_t commit = checkpoint_base(journal).commit;
    if (commit && commit < DB_NUMBER(journal, "SELECT max(number) FROM records"))
        history_prune(journal, commit);
}
