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
    size_t filled;
    EVP_MD_CTX *sha256;  /* unless NULL */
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
    content_note_progress(self->content);
    return NULL;
}

static struct error *download(struct comparison *self)
{
    struct store *store = content_store(self->content);
    g_autofree char *block = self->block = g_malloc(BLOCK_SIZE);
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
        if (!error_is(error, ERROR_DAMAGED) || self->at == self->end ||
            (self->at == before.at && g_str_equal(self->wrong.hex, before.wrong.hex)))
            return error;
        error_free(error);
    }
    return error_new(ERROR_RETRYABLE,
                     "%s comes back with other bytes each time: the connection damages data",
                     self->key);
}

/* A file that is being written differs in a new way each time, and is no reason to go on. */
static struct error *download_with_second_chance(struct comparison *self)
{
    struct error *error = download(self);
    if (!error_is(error, ERROR_DAMAGED) || self->at == self->end)
        return error;
    error_free(error);
    return download(self);
}

static struct error *compare_whole(struct comparison *self, const char *sha256,
                                   struct error *(*read_all)(struct comparison *))
{
    self->sha256 = sha256 ? sha256_begin() : NULL;
    struct error *error = read_all(self);
    if (!error && sha256 && !g_str_equal(sha256_peek(self->sha256).hex, sha256))
        error = error_new(ERROR_DAMAGED, "%s has another SHA-256", self->key);
    EVP_MD_CTX_free(self->sha256);
    return error;
}

struct error *read_back_blocks(struct content *content, const char *key, GBytes *sums,
                               int64_t start, int64_t end)
{
    return download_until_sure(&(struct comparison){
        .content = content, .key = key, .sums = sums, .at = start, .end = end});
}

struct error *read_back_upload(struct content *content, const char *key, GBytes *sums, int64_t size,
                               const char *sha256)
{
    struct comparison comparison = {.content = content, .key = key, .sums = sums, .end = size};
    return size ? compare_whole(&comparison, sha256, download_until_sure) : NULL;
}

struct error *read_back_version(struct content *content, const char *key, GBytes *sums,
                                const struct version *version)
{
    struct comparison comparison = {
        .content = content, .key = key, .sums = sums, .end = version->size};
    return compare_whole(&comparison, version->sha256.hex, download_with_second_chance);
}
