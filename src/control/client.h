/* A command's end of the control channel. */
#pragma once

#include "control/channel.h"

/* Connects to the daemon of the mount that holds `path`, which need not exist. `inside`, unless
 * NULL, gets the path from the mount's root. A dead mount gives ERROR_DAEMON_DEAD. */
struct error *client_connect(const char *path, struct channel *channel, char **inside);

/* Reads messages until the last, whose failure becomes the error. `reply` may be NULL, and else
 * must point to NULL. It gets the last message, also after an error, or if that never comes, the
 * one that has "announced" a change. `progress` may be NULL. */
struct error *client_await(struct channel *channel, void (*progress)(void *context, json_t *status),
                           void *context, json_t **reply);

/* All of that for one request, which it takes. */
struct error *client_call(const char *path, json_t *request, json_t **reply);
