/* One end of the control channel: JSON objects, one on each line. A command sends one request. The
 * daemon answers with any number of interim messages, and then with one that has "exit".
 *
 * The command sends one more message after an interim one that has "announced" a change, and to end
 * a hold, which the daemon answers with a second "exit". One thread uses an end at a time. */
#pragma once

#include <jansson.h>
#include <stdatomic.h>

#include "base/error.h"
#include "base/io.h"

#define CHANNEL_MAX_MESSAGE (256 * MIB)

enum exit_status {
    EXIT_DONE = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
    EXIT_CHECK = 3,
    EXIT_INCOMPLETE = 4,
    EXIT_LATER = 75,
    EXIT_NO_LOGIN = 77 /* only with --service */
};

enum exit_status exit_status_of(const struct error *error);

/* An error as the fields of a last message, and back. Its class and the codes that commands act on
 * survive. */
void reply_put_error(json_t *reply, const struct error *outcome);
struct error *reply_error(json_t *reply);

struct channel {
    int fd;
    bool is_directory; /* of a mount, as in model/command.h; else it is a socket */
    GString *received;
    const atomic_bool *stopping; /* unless NULL, a send that times out goes on until this is set */
};

/* Of a socket that a daemon deletes when it starts. */
#define SOCKET_PREFIX "control-"

/* A socket in a state directory. Close *fd after an error too. */
struct error *channel_open_socket(const char *state, const char *name, bool listens, int *fd);

void channel_close(struct channel *channel);
#define AUTO_CHANNEL __attribute__((cleanup(channel_close))) struct channel

/* Takes the message. Gives ERROR_DISCONNECTED once the other side has closed. */
struct error *channel_send(const struct channel *channel, json_t *message);
/* Gives NULL once the other side has closed. */
struct error *channel_receive(struct channel *channel, size_t limit, json_t **message);
/* For bytes that a message has announced. */
struct error *channel_send_bytes(const struct channel *channel, const void *data, size_t size);
struct error *channel_receive_bytes(struct channel *channel, void *data, size_t size);

/* For sockets. The second is true for a message, a new connection or the end. */
bool channel_is_closed(const struct channel *channel);
bool channel_await_input(const struct channel *channel, int milliseconds);
/* The same, but what is received and not taken yet counts too. */
bool channel_has_input(const struct channel *channel, int milliseconds);
