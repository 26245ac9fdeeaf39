/* The stream of ops/sink.h on a channel. Each entry is a message with "entry". Bytes follow a
 * message with their number as "bytes", as they are. */
#pragma once

#include "control/channel.h"
#include "ops/sink.h"

/* It does not end the stream. */
struct sink *sink_to_channel(const struct channel *channel);

/* Passes on what a message stands for, and sets *taken, unless it is no part of a stream. */
struct error *wire_take(struct channel *channel, json_t *message, struct sink *sink, bool *taken);
