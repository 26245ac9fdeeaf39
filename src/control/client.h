/* A command's end of the control channel, which leads through the mount itself. One thread calls
 * it. An open connection keeps its mount busy. */
#pragma once

#include <linux/limits.h>

#include "control/channel.h"
#include "ops/access.h"

struct client {
    struct access access; /* serves it through mounts */
    bool wants_progress;  /* else it hears of problems only */
    /* Gets a mount's status while a request waits, and NULL once that has ended. May be NULL. */
    void (*show)(json_t *status);
    /* Gets each row of a long answer, as in struct history. May be NULL. */
    void (*emit)(void *context, json_t *row);
    void *context;
    char readable[PATH_MAX]; /* the directory that last stood in for a top; its own */
};

struct client client_new(void);

/* For a request about the mount that holds a path. Takes the request; `reply` may be NULL. */
struct error *client_call(struct client *client, const char *path, json_t *request, json_t **reply);

/* Sends a request, which it takes, and reads up to the answer, whose failure becomes the error.
 * Without a request it only reads. `reply` may be NULL. */
struct error *client_exchange(struct client *client, struct channel *channel, json_t *request,
                              json_t **reply);

/* The state directory that a reply names, or NULL if that path is not it in this namespace. */
char *client_reach_state(json_t *reply);
