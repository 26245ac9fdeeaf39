/* The daemon's end of the control channel. It serves each connection on a thread of its own.
 *
 * FUSE's handlers and the door bring connections, and the daemon's main thread calls the rest. The
 * server's lock guards its connections, and only the mutex of control/shares.h is taken under it.
 */
#pragma once

#include "model/command.h"
#include "volume/volume.h"

struct server;

struct server *server_new(struct volume *volume);
struct command_server server_for_mount(struct server *server);
/* Takes a socket whose other end has got into the state directory. */
void server_admit(struct server *server, int socket);

/* In between these, commands can reach it without a mount: see door.h. The second also ends those
 * commands, and requests that may have a file open, and waits for that. `name` is as in
 * XATTR_DAEMON, or NULL without a mount. */
void server_open_door(struct server *server, const char *name);
void server_close_door(struct server *server);

/* Waits until it has no connection, or for the steady deadline, and returns whether it has none.
 * With `stops`, it then takes no more. */
bool server_await_desertion(struct server *server, int64_t deadline, bool stops);

/* How long to drain: what `unmount` has asked for, or else the mount's own setting. */
int64_t server_drain_time(struct server *server);

/* Ends all requests, except that `unmount` goes on waiting. NULL is fine for both. */
void server_stop(struct server *server);
/* Tells those who wait how the daemon has ended. */
void server_close(struct server *server, const struct error *outcome);
