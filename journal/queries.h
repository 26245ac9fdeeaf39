/* Questions about history and whole trees, for the commands that inspect or restore. They own
 * nothing. Any thread calls them, with the journal's lock. */
#pragma once

#include "journal/attic.h"
#include "journal/events.h"

/* What is 0 or NULL lets every event through, and so does a uid of -1. */
struct event_filter {
    int64_t after;        /* a seq */
    int64_t since, until; /* times, inclusive */
    /* A wrong clock may have stamped events. So those up to the seq `placed` go by their order, and
     * pass both times if they are in (period_after, period_last]. */
    int64_t placed, period_after, period_last;
    int64_t uid;
    const char *command, *op, *sha256;
    const char *path; /* from "/": whatever has had this name or one below it, under any name */
};

void events_search(struct journal *journal, const struct event_filter *filter, event_visitor *visit,
                   void *context);

/* The whole events of the latest notices, oldest first. */
void events_of_notices_visit(struct journal *journal, int limit, event_visitor *visit,
                             void *context);

/* What a rename or an exchange makes of a path, or NULL if the event leaves it alone. */
char *event_moves_name(const struct event *event, const char *name);

/* For a journal that was built from records: the paths, from "/", of the files that the writer's
 * mount showed otherwise at the last commit. Unless `top` is NULL, only those at or below it. */
GPtrArray *unrecorded_paths(struct journal *past, const char *top);

/* The earliest and the latest time of any event. */
void events_span(struct journal *journal, int64_t *first, int64_t *last);

/* The commit that holds an event, or 0. */
int64_t commit_of_event(struct journal *journal, int64_t seq);

/* Each string may be NULL. */
struct step_row {
    const char *op, *source, *target, *outcome, *checked, *cause;
};
void steps_visit(struct journal *journal, int64_t commit,
                 void (*visit)(void *context, const struct step_row *step), void *context);

struct file_row {
    const char *path; /* from "/" */
    int64_t mode, uid, gid, version;
    const char *sha256, *target;
    int64_t ino;
};
/* In the order of their paths' bytes. */
void files_visit(struct journal *journal, void (*visit)(void *context, const struct file_row *file),
                 void *context);

/* The same for the names that the store has, without modes and owners. */
void stored_files_visit(struct journal *journal,
                        void (*visit)(void *context, const struct file_row *file), void *context);

/* The files on the store whose hash is known. */
void hashed_files_measure(struct journal *journal, int64_t *files, int64_t *bytes);

/* The inodes of all directories in the published tree, as int64_t. */
GArray *directories_all(struct journal *journal);
/* The same for the files there that were found on the store and have no hash yet. */
GArray *files_never_read(struct journal *journal);

/* The commit of the oldest snapshot, or 0. */
int64_t oldest_snapshot_commit(struct journal *journal);

/* Failed requests and steps that were not done, the latest first. `path` is NULL for a request. */
void failures_visit(struct journal *journal, int limit,
                    void (*visit)(void *context, int64_t commit, int64_t time, const char *path,
                                  const char *cause),
                    void *context);
