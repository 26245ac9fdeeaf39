#include "control/wire.h"

#include "base/meter.h"
#include "base/scope.h"

#define MOST_BYTES MIB

struct channel_sink {
    struct sink sink;
    const struct channel *channel;
};

static struct error *send_entry(struct sink *sink, json_t *entry)
{
    return channel_send(((struct channel_sink *)sink)->channel, json_pack("{sO}", "entry", entry));
}

static struct error *send_bytes(struct sink *sink, const void *data, size_t size)
{
    const struct channel *channel = ((struct channel_sink *)sink)->channel;
    g_assert(size <= MOST_BYTES);
    return channel_send(channel, json_pack("{sI}", "bytes", (json_int_t)size))
               ?: channel_send_bytes(channel, data, size);
}

struct sink *sink_to_channel(const struct channel *channel)
{
    return &NEW(struct channel_sink, {send_entry, send_bytes, sink_free}, channel)->sink;
}

struct error *wire_take(struct channel *channel, json_t *message, struct sink *sink, bool *taken)
{
    json_t *entry = json_object_get(message, "entry");
    int64_t size = number_in(message, "bytes");
    *taken = entry || size;
    if (entry)
        return sink->entry(sink, entry);
    if (size < 0 || size > MOST_BYTES)
        return error_new(ERROR_USAGE, "a message announces too many bytes");
    g_autofree char *data = g_malloc(size);
    return size ? channel_receive_bytes(channel, data, size) ?: sink->bytes(sink, data, size) ?: meter_advance(size)
                : NULL;
}
