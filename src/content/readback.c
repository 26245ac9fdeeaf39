#include "content/readback.h"

#include <inttypes.h>
#include <string.h>

#include "content/hasher.h"

#define MOST_READINGS 4

struct comparison {
    struct content *content;
    const char *key;
    GBytes *sums;
    int64_t at, end; /* `at` is where the block begins that is being filled */
    char *block;
    struct need *need;
    size_t filled;
    EVP_MD_CTX *sha256;  /* unless NULL */
    bool may_differ;     /* as a file that is being written does, in a new way each time */
    struct sha256 wrong; /* of the block that differs */
};

static struct error *differs(struct comparison *self)
{
    self->wrong = sha256_of(self->block, self->filled);
    return error_new(ERROR_DAMAGED,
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
    self->content->store->bytes_read_back += (int64_t)size;
    content_note_effort(self->content);
    return need_check(self->need);
}

static struct error *download(struct comparison *self)
{
    struct store *store = self->content->store;
    self->filled = 0;
    TRY(store->ops->get(store, self->key, self->at, self->end - self->at,
                        &(struct store_sink){compare, self}, NULL));
    return self->at == self->end ? NULL : differs(self);
}

/* The way back can do damage too, so the store is blamed only for what it sends twice. */
static struct error *download_until_sure(struct comparison *self)
{
    for (int reading = 0; reading < MOST_READINGS; reading++) {
        struct comparison before = *self;
        struct error *error = download(self);
        bool again = self->at == before.at && g_str_equal(self->wrong.hex, before.wrong.hex);
        if (!error_is(error, ERROR_DAMAGED) || self->at == self->end || again ||
            (self->may_differ && reading > 0))
            return error;
        error_free(error);
    }
    return error_new(ERROR_RETRYABLE,
                     "%s comes back with other bytes each time: the connection damages data",
                     self->key);
}

static struct error *compare_range(struct comparison self, const char *sha256)
{
    self.block = g_malloc(BLOCK_SIZE);
    self.sha256 = sha256 ? sha256_begin() : NULL;
    struct error *error = self.at < self.end ? download_until_sure(&self) : NULL;
    if (!error && sha256 && !g_str_equal(sha256_peek(self.sha256).hex, sha256))
        error = error_new(ERROR_DAMAGED, "%s has another SHA-256", self.key);
    EVP_MD_CTX_free(self.sha256);
    g_free(self.block);
    return error;
}

struct error *read_back_blocks(struct content *content, const char *key, GBytes *sums,
                               int64_t start, int64_t end)
{
    return compare_range((struct comparison){content, key, sums, .at = start, .end = end}, NULL);
}

struct error *read_back_upload(struct content *content, struct need *need, const char *key,
                               GBytes *sums, int64_t size, const char *sha256)
{
    return compare_range((struct comparison){content, key, sums, .end = size, .need = need},
                         sha256);
}

struct error *read_back_version(struct content *content, const char *key, GBytes *sums,
                                const struct version *version)
{
    struct comparison self = {content, key, sums, .end = version->size, .may_differ = true};
    return compare_range(self, version->sha256.hex);
}
