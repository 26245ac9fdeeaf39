/* How a command reaches a daemon by its state directory alone, with no mount.
 *
 * The command listens on a socket there, and the daemon, which watches the directory, connects to
 * it. So no socket stays behind when a daemon is killed, and a copy of the directory meets none.
 *
 * A door owns one thread. The daemon's main thread opens and closes it. */
#pragma once

#include "control/channel.h"

struct door;

/* The door's thread calls `admit` with each connection. */
struct door *door_open(const char *state, void (*admit)(void *context, int socket), void *context);
/* NULL is fine. */
void door_close(struct door *door);

/* Whether a daemon has the state directory. It may be starting or stopping. */
bool door_has_daemon(const char *state);
/* Gives ERROR_NOT_MOUNTED as soon as no daemon has it, and ERROR_TIMED_OUT at the steady deadline.
 * Close the channel after an error too. */
struct error *door_knock(const char *state, int64_t deadline, struct channel *channel);
