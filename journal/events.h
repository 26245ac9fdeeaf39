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

/* Gives another op to an event that no record holds yet. */
void event_correct(struct journal *journal, int64_t seq, const char *op);
/* Gives the events in (after, last] the hashes that their content has got since. */
void events_complete(struct journal *journal, int64_t after, int64_t last);
/* Deletes those in (after, last], with their facts. */
void events_delete(struct journal *journal, int64_t after, int64_t last);

typedef void event_visitor(void *context, const struct event *event);

/* On a connection that only reads, it holds no transaction while the visitor runs. */
void events_visit(struct journal *journal, int64_t after, int64_t last, event_visitor *visit,
                  void *context);
