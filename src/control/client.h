/* A command's end of the control channel, which leads through the mount itself. One thread calls
 * it. Such a connection keeps its mount busy, so a request that only waits goes by a socket in the
 * state directory where it can. */
#pragma once

#include <linux/limits.h>

#include "control/channel.h"
#include "control/stores.h"
#include "ops/access.h"

struct client {
    struct access access; /* serves it through mounts */
    struct stores stores; /* and for these without */
    bool wants_progress;  /* else it hears of problems only */
    /* Gets a mount's status while a request waits, and NULL once that has ended. May be NULL. */
    void (*show)(json_t *status);
    void (*take_row)(json_t *row); /* of a long answer, except for warnings; may be NULL */
    char readable[PATH_MAX];       /* the directory that last stood in for a top; its own */
    unsigned holds;                /* that are not released yet; its own */
    struct sink *sink;             /* of the export that is being read; its own */
};

struct client client_new(void);

/* For a request about the mount that holds a path. Takes the request; `reply` may be NULL. */
struct error *client_call(struct client *client, const char *path, json_t *request, json_t **reply);

/* Sends a request, which it takes, and reads up to the answer, whose failure becomes the error.
 * Without a request it only reads. `reply` may be NULL. */
struct error *client_exchange(struct client *client, struct channel *channel, json_t *request,
                              json_t **reply);

/* Passes an interim message on to `show` or `take_row`. */
void client_hear(const struct client *client, json_t *message);

/* These two are for root and the mount's owner, and work even when the volume does not. The first
 * gives "drain". The second gives a connection that outlives the mount, and does not keep it busy.
 * Close that after an error too. */
struct error *client_ask_about_daemon(const struct location *volume, json_t **reply);
struct error *client_connect_apart(const struct location *volume, struct channel *channel);

/* The state directory that a reply names, or NULL if that path is not it in this namespace. */
char *client_reach_state(json_t *reply);
