/* History: one event for each change, linked by hashes when a commit takes them in. */
#pragma once

#include "journal/journal.h"
#include "model/event.h"

/* Gives it the next seq, which is returned, and the present time. */
int64_t event_add(struct journal *journal, const struct event *event);
void event_delete(struct journal *journal, int64_t seq);

/* Those of another journal's record, as they are. */
void events_import(struct journal *journal, const GPtrArray *events);
/* Gives an event that no record holds yet another op. */
void event_correct(struct journal *journal, int64_t seq, const char *op);

/* Those in (after, last], with their facts. */
void events_delete(struct journal *journal, int64_t after, int64_t last);
void events_delete_after(struct journal *journal, int64_t seq);
int64_t event_last(struct journal *journal);

/* Logs and adds an event that `status` shows: "conflict", "set-aside", "damage" or "lost". The
 * path is as in base/path.h. */
void event_notice(struct journal *journal, const char *op, const char *path, const char *format,
                  ...) G_GNUC_PRINTF(4, 5);
/* The notice of an event that history has. */
void notice_put(struct journal *journal, const struct event *event);
/* Says which file a notice is about. */
void event_set_inode(struct journal *journal, int64_t seq, int64_t ino);

typedef void event_visitor(void *context, const struct event *event);

/* Gives the events in (after, last] the hashes that their content has got since. */
void events_complete(struct journal *journal, int64_t after, int64_t last);
void events_visit(struct journal *journal, int64_t after, int64_t last, event_visitor *visit,
                  void *context);
/* The latest notices after a seq, oldest first. */
void notices_visit(struct journal *journal, int64_t after, int limit, event_visitor *visit,
                   void *context);
