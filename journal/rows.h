/* The rows that were last used, since one operation asks for the same few several times. For the
 * files of this directory, with the journal's lock.
 *
 * SQLite's update hook drops a row that any statement or trigger changes, and a rollback drops all,
 * so no writer has to know of this cache. Just a DELETE without WHERE would get past the hook. Only
 * the sole writer's connection has it. */
#pragma once

#include "journal/journal.h"
#include "model/version.h"

/* For a connection that becomes the sole writer. */
void rows_watch(struct journal *journal);

/* Each gives the slot for that number, or NULL if there is no cache or the transaction has failed.
 * A slot that has another number is free to be filled. */
struct node *rows_node(struct journal *journal, int64_t ino);
struct version *rows_version(struct journal *journal, int64_t id);

struct backlog_mark {
    int64_t ino, cut;
};
struct backlog_mark *rows_mark(struct journal *journal, int64_t ino);
