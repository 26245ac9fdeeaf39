/* The daemon's end of the control channel. */
#pragma once

#include "control/channel.h"

#include "volume/volume.h"

struct server;

struct error *server_open(struct volume *volume, struct server **server);
const char *server_name(const struct server *server);
void server_start(struct server *server);

/* How long to drain: what `unmount` has asked for, or else the mount's own setting. */
int64_t server_drain_time(struct server *server);

/* Ends all requests, except that `unmount` goes on waiting. */
void server_stop(struct server *server);

/* Tells those who wait how the daemon has ended. */
void server_close(struct server *server, const struct error *outcome);
