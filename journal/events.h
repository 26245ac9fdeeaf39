/* History: one event for each change, linked by hashes when a commit takes them in. Any thread adds
 * to it, with the journal's lock. It is read to make a record or a checkpoint and to answer the
 * user, and never to decide anything: see facts.h. */
#pragma once

#include "journal/journal.h"
#include "model/event.h"

/* Sets its seq and its time. */
void event_add(struct journal *journal, struct event *event);
/* Adds those of another journal's record as they are. */
void events_import(struct journal *journal, const GPtrArray *events);
int64_t event_last(struct journal *journal);

/* Gives the events in (after, last] the hashes that their content has got since. */
void events_complete(struct journal *journal, int64_t after, int64_t last);
/* Deletes those in (after, last], with their facts. */
void events_delete(struct journal *journal, int64_t after, int64_t last);

typedef void event_visitor(void *context, const struct event *event);

/* On a connection that only reads, it holds no transaction while the visitor runs. */
void events_visit(struct journal *journal, int64_t after, int64_t last, event_visitor *visit,
                  void *context);

/* For this directory. The rows have the shape of history's. */
void events_visit_rows(struct journal *journal, struct sqlite3_stmt *row, event_visitor *visit,
                       void *context);
/* Visits (after, last] in pages of this many events. With `inodes`, a JSON array that each page
 * parses again, it leaves out those of other inodes that are no renames. */
#define HISTORY_PAGE 1024
void events_visit_pages(struct journal *journal, int64_t after, int64_t last, const char *inodes,
                        event_visitor *visit, void *context);
