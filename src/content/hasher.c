#include "content/hasher.h"

#include <string.h>
#include <xxhash.h>
#ifdef HAVE_XXH_X86DISPATCH_H
#include <xxh_x86dispatch.h>
#endif

#include "base/scope.h"

struct hasher {
    EVP_MD_CTX *sha256;
    XXH3_state_t *block;
    GByteArray *sums; /* of the complete blocks */
    int64_t size;
};

struct hasher *hasher_new(bool with_sha256)
{
    struct hasher *hasher = NEW(struct hasher, with_sha256 ? sha256_begin() : NULL,
                                XXH3_createState(), g_byte_array_new(), 0);
    if (XXH3_64bits_reset(hasher->block) != XXH_OK)
        g_error("out of memory");
    return hasher;
}

struct hasher *hasher_copy(const struct hasher *hasher)
{
    struct hasher *copy = hasher_new(hasher->sha256 != NULL);
    if (hasher->sha256 && !EVP_MD_CTX_copy_ex(copy->sha256, hasher->sha256))
        g_error("out of memory");
    XXH3_copyState(copy->block, hasher->block);
    g_byte_array_append(copy->sums, hasher->sums->data, hasher->sums->len);
    copy->size = hasher->size;
    return copy;
}

void hasher_free(struct hasher *hasher)
{
    if (!hasher)
        return;
    EVP_MD_CTX_free(hasher->sha256);
    XXH3_freeState(hasher->block);
    g_byte_array_unref(hasher->sums);
    g_free(hasher);
}

static void append_sum(GByteArray *sums, const XXH3_state_t *block)
{
    XXH64_canonical_t sum;
    XXH64_canonicalFromHash(&sum, XXH3_64bits_digest(block));
    g_byte_array_append(sums, sum.digest, SUM_SIZE);
}

void hasher_add(struct hasher *hasher, const void *data, size_t size)
{
    if (hasher->sha256)
        sha256_add(hasher->sha256, data, size);
    for (size_t done = 0, length; done < size; done += length) {
        length = MIN(size - done, (size_t)(BLOCK_SIZE - hasher->size % BLOCK_SIZE));
        XXH3_64bits_update(hasher->block, (const char *)data + done, length);
        hasher->size += (int64_t)length;
        if (hasher->size % BLOCK_SIZE == 0) {
            append_sum(hasher->sums, hasher->block);
            XXH3_64bits_reset(hasher->block);
        }
    }
}

int64_t hasher_size(const struct hasher *hasher)
{
    return hasher->size;
}

struct sha256 hasher_sha256(const struct hasher *hasher)
{
    return hasher->sha256 ? sha256_peek(hasher->sha256) : (struct sha256){""};
}

GBytes *hasher_sums(const struct hasher *hasher)
{
    GByteArray *sums = g_byte_array_sized_new(hasher->sums->len + SUM_SIZE);
    g_byte_array_append(sums, hasher->sums->data, hasher->sums->len);
    if (hasher->size % BLOCK_SIZE)
        append_sum(sums, hasher->block);
    return g_byte_array_free_to_bytes(sums);
}

bool block_matches(GBytes *sums, int64_t block, const void *data, size_t size)
{
    XXH64_canonical_t sum;
    XXH64_canonicalFromHash(&sum, XXH3_64bits(data, size));
    const void *known = g_bytes_get_region(sums, SUM_SIZE, block * SUM_SIZE, 1);
    return known && memcmp(known, sum.digest, SUM_SIZE) == 0;
}
