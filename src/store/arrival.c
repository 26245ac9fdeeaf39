#include "store/arrival.h"

#include "store/back_end.h"

/* For less, sending again is as quick, and looking would only delay the news of an outage. */
#define SMALLEST_WATCHED MIB
/* A failure that comes sooner after the last byte is not that of a server at work. */
#define SHORTEST_SILENCE (500 * MILLISECOND)
#define MOST_LOOKS 20
/* Our own patience grows from try to try, but that of a gateway does not. */
#define LONGER_BEHIND_GATEWAY 4

struct tracked {
    const struct store_source *source;
    int64_t ended; /* when the last byte was read; 0 before */
};

static struct error *read_tracked(void *context, void *buffer, size_t size, int64_t offset)
{
    struct tracked *tracked = context;
    TRY(tracked->source->read(tracked->source->context, buffer, size, offset));
    tracked->ended = offset + (int64_t)size == tracked->source->size ? clock_steady() : 0;
    return NULL;
}

static struct error *peek_tracked(void *context, void *buffer, size_t size, int64_t offset)
{
    const struct store_source *source = ((struct tracked *)context)->source;
    return source->peek(source->context, buffer, size, offset);
}

static struct error *await_size(struct store *store, const char *key, int64_t size,
                                int64_t duration)
{
    for (int look = 0; look <= MOST_LOOKS; look++) {
        struct store_item found;
        TRY(look ? store_pause(store, duration / MOST_LOOKS) : NULL);
        TRY(store_look(store, key, &found));
        if (found.type == STORE_FILE && found.size == size)
            return NULL;
    }
    return error_plain(ERROR_ABSENT);
}

/* Nobody has vouched for the bytes, so they are read. */
static struct error *adopt(struct store *store, const char *key, const struct store_source *source,
                           struct store_item *stored)
{
    struct sha256 hash;
    TRY(source->sha256 ? NULL : store_source_hash(store, source, NULL, &hash));
    TRY(read_back(store, key, source->sha256 ?: hash.hex));
    if (source->mtime && store_has(store, STORE_SETS_TIME))
        TRY(error_ignore(store->ops->set_time(store, key, source->mtime), ERROR_PERMANENT));
    return stored ? store->ops->stat(store, key, stored) : NULL;
}

static struct error *put_large(struct store *store, const char *key,
                               const struct store_source *source, struct store_item *stored)
{
    struct tracked tracked = {source, 0};
    struct store_source relay = *source;
    relay.read = read_tracked;
    relay.peek = peek_tracked;
    relay.context = &tracked;
    AUTO_ERROR *error = store->ops->put(store, key, &relay, NULL, stored);
    int64_t silence = clock_steady() - tracked.ended;
    if (!error_is(error, ERROR_RETRYABLE) || !tracked.ended || silence < SHORTEST_SILENCE)
        return g_steal_pointer(&error);
    int64_t duration = error_is(error, ERROR_TIMED_OUT) ? silence : LONGER_BEHIND_GATEWAY * silence;
    AUTO_ERROR *doubt =
        await_size(store, key, source->size, duration) ?: adopt(store, key, source, stored);
    return doubt ? g_steal_pointer(&error) : NULL;
}

struct error *store_put_and_watch(struct store *store, const char *key,
                                  const struct store_source *source, struct store_item *stored)
{
    /* Where a put also flushes, the right bytes do not show that it has succeeded. */
    bool watches = source->size >= SMALLEST_WATCHED && source->peek && !store->ops->flush;
    int64_t began = clock_steady();
    struct error *error = watches ? put_large(store, key, source, stored)
                                  : store->ops->put(store, key, source, NULL, stored);
    if (error_is(error, ERROR_RETRYABLE) && clock_steady() - began >= SHORTEST_SILENCE)
        store->key_tag = 0;
    return error;
}

/* The tag is random, since a put may outlive the process that has sent it. */
char *store_reused_key(struct store *store, const char *writer, const char *purpose)
{
    unsigned tag = store->key_tag;
    if (!tag) {
        g_autofree char *name = random_name();
        store->key_tag = tag = (unsigned)g_ascii_strtoull(name, NULL, 16);
    }
    return g_strdup_printf(STORE_STAGE "/%s-tag%08x-%s", writer, tag, purpose);
}
