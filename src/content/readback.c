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
    EVP_MD_CTX *sha256; /* unless NULL */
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
        if (self->sha256)
            sha256_add(self->sha256, self->block, length);
        self->at += (int64_t)length;
        self->filled = 0;
    }
    content_note_progress(self->content);
    return NULL;
}

static struct error *download(struct comparison *self)
{
    struct store *store = self->content->store;
    g_autofree char *block = self->block = g_malloc(BLOCK_SIZE);
    TRY(store->ops->get(store, self->key, self->at, self->end - self->at,
                        &(struct store_sink){compare, self}, NULL));
    return self->at == self->end ? NULL : differs(self);
}

struct error *read_back_blocks(struct content *content, const char *key, GBytes *sums,
                               int64_t start, int64_t end)
{
    return download(&(struct comparison){content, key, sums, start, end, NULL, 0, NULL});
}

struct error *read_back_version(struct content *content, const char *key, GBytes *sums,
                                const struct version *version)
{
    struct comparison comparison = {content, key, sums, 0, version->size, NULL, 0, sha256_begin()};
    struct error *error = download(&comparison);
    if (!error && !g_str_equal(sha256_peek(comparison.sha256).hex, version->sha256.hex))
        error = error_new(ERROR_DAMAGED, EIO, "%s has another SHA-256", key);
    EVP_MD_CTX_free(comparison.sha256);
    return error;
}
