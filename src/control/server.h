/* The daemon's end of the control channel. It serves each connection on a thread of its own.
 *
 * FUSE's handlers bring connections, and the daemon's main thread calls the rest. The server's
 * lock guards its connections and the locks that commands take, and is a leaf. */
#pragma once

#include "model/command.h"
#include "volume/volume.h"

struct server;

struct server *server_new(struct volume *volume);
struct command_server server_for_mount(struct server *server);

/* How long to drain: what `unmount` has asked for, or else the mount's own setting. */
int64_t server_drain_time(struct server *server);

/* Ends all requests, except that `unmount` goes on waiting. NULL is fine for both. */
void server_stop(struct server *server);
/* Tells those who wait how the daemon has ended. */
void server_close(struct server *server, const struct error *outcome);
