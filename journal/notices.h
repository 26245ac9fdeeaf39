/* Notices: what `status` tells the user of, and `sync` too if it is a conflict or a loss. Each goes
 * by the number of its event, and is passed around in the shape of one. Any thread calls these,
 * with the journal's lock. */
#pragma once

#include "journal/events.h"

/* Logs and adds a "conflict", "set-aside", "damage" or "lost", with its event. The path is as in
 * base/path.h. With an inode other than 0, it concerns that file under any name. */
void notice_add(struct journal *journal, const char *op, int64_t ino, const char *path,
                const char *format, ...) G_GNUC_PRINTF(5, 6);
/* For an event that history already has. */
void notice_put(struct journal *journal, const struct event *event);

/* The latest notices after a seq, oldest first. They have no actor and no size. */
void notices_visit(struct journal *journal, int64_t after, int limit, event_visitor *visit,
                   void *context);
/* Of the notices of rescues that come before the latest `skipped` notices, the last for each
 * content, oldest first. */
void rescue_notices_visit(struct journal *journal, int skipped, int limit, event_visitor *visit,
                          void *context);
/* The path, from "/", of the first loss after a seq, or NULL. */
char *notice_of_loss(struct journal *journal, int64_t after);
