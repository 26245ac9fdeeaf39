/* The control channel: JSON objects, one on each line, over a Unix socket. A client sends one
 * request. The daemon answers with any number of interim messages and then one that has "exit". */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/io.h"

#define CHANNEL_MAX_MESSAGE (256 * MIB)

enum exit_status {
    EXIT_DONE = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
    EXIT_CHECK = 3,
    EXIT_LATER = 75
};

enum exit_status exit_status_of(const struct error *error);

struct channel {
    int fd;
    GString *received;
};

/* The socket is abstract, so that it needs no directory that both sides can reach. */
struct error *channel_listen(const char *name, int *fd);
struct error *channel_connect(const char *name, struct channel *channel);
void channel_close(struct channel *channel);
#define AUTO_CHANNEL __attribute__((cleanup(channel_close))) struct channel

/* Takes the message. */
struct error *channel_send(const struct channel *channel, json_t *message);
/* Gives NULL once the other side has closed. */
struct error *channel_receive(struct channel *channel, size_t limit, json_t **message);
bool channel_is_closed(const struct channel *channel);
void channel_await_close(const struct channel *channel);
