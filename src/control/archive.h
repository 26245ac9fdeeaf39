/* What a reading command inspects: a mounted path, a state directory or a store. Questions are
 * answered in this process where it can read the journal, and else by the daemon. One thread calls
 * it. */
#pragma once

#include "control/client.h"
#include "ops/replay.h"

struct archive {
    struct client *client; /* gets the rows of a long answer, and shows progress */
    struct task_observer observer;
    struct location location; /* for a mounted path; else empty */
    struct store *store;      /* for a store, whose journal is the past's */
    struct past past;
    struct stash *stash;
    struct journal *journal;   /* read-only; NULL if only the daemon can read it */
    bool reads_records_itself; /* set before it is opened: only a state directory gets a journal */
};

/* It must be empty but for that flag. `options` are for a store, or NULL. Close it after an error
 * too. */
struct error *archive_open(struct client *client, const char *source, const char *options,
                           struct archive *archive);
void archive_close(struct archive *archive);
#define AUTO_ARCHIVE __attribute__((cleanup(archive_close))) struct archive

/* Starts a question of ops/history.h about the tree at the mounted path, or else about all. */
struct error *archive_tree_query(const struct archive *archive, const char *what, json_t **query);
struct error *archive_ask(const struct archive *archive, json_t *query, json_t **reply);
/* Until the channel is closed, a mount's new events get into answers without waiting for a flush.
 */
void archive_follow(const struct archive *archive, struct channel *channel);

struct verification {
    gboolean deep, repair;
    char *head, *key; /* as typed, or NULL */
};

/* The report has "commit", "head" and "findings", and perhaps "signed_from" and "repaired". */
struct error *archive_verify(const struct archive *archive, const struct verification *what,
                             json_t **report);
