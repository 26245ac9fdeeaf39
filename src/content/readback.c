#include "content/readback.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "content/hasher.h"
#include "content/internal.h"

struct comparison {
    struct content *content;
    const char *key;
    GBytes *sums;
    int64_t at, end; /* `at` is where the block begins that is being filled */
    char *block;
    size_t filled;
};

static struct error *differs(const struct comparison *self)
{
    return error_new(ERROR_DAMAGED, EIO,
                     "the store holds other bytes than were sent, from byte %" PRId64 " of %s",
                     self->at, self->key);
}

static struct error *compare(void *context, const void *data, size_t size)
{
    struct comparison *self = context;
    for (size_t done = 0, taken; done < size; done += taken) {
        size_t length = MIN(BLOCK_SIZE, self->end - self->at);
        if (length == 0)
            return differs(self);
        taken = MIN(size - done, length - self->filled);
        memcpy(self->block + self->filled, (const char *)data + done, taken);
        if ((self->filled += taken) < length)
            continue;
        if (!block_matches(self->sums, self->at / BLOCK_SIZE, self->block, length))
            return differs(self);
        self->at += (int64_t)length;
        self->filled = 0;
    }
    content_note_progress(self->content);
    return NULL;
}

struct error *read_back_blocks(struct content *content, const char *key, GBytes *sums,
                               int64_t start, int64_t end)
{
    struct store *store = content->store;
    g_autofree char *block = g_malloc(BLOCK_SIZE);
    struct comparison comparison = {content, key, sums, start, end, block, 0};
    TRY(store->ops->get(store, key, start, end - start, &(struct store_sink){compare, &comparison},
                        NULL));
    return comparison.at == end ? NULL : differs(&comparison);
}
