/* Tells a file that only has a new stamp, as in a copy of the store, from one that has changed. */
#include <errno.h>
#include <string.h>

#include "base/path.h"
#include "content/internal.h"
#include "journal/attic.h"

/* The block checksums end the download at the first difference. */
struct comparison {
    int64_t size, done;
    GBytes *sums;
    char *block;
    EVP_MD_CTX *sha256;
};

static struct error *differs(void)
{
    return error_new(ERROR_CONFLICT, ESTALE, "it has other content");
}

static struct error *compare(void *context, const void *data, size_t size)
{
    struct comparison *self = context;
    if ((int64_t)size > self->size - self->done)
        return differs();
    sha256_add(self->sha256, data, size);
    for (size_t taken = 0, length; taken < size; taken += length) {
        int64_t index = self->done / BLOCK_SIZE;
        size_t filled = self->done % BLOCK_SIZE, whole = block_length(self->size, index);
        length = MIN(size - taken, whole - filled);
        memcpy(self->block + filled, (const char *)data + taken, length);
        self->done += (int64_t)length;
        if (filled + length == whole && self->sums &&
            !block_matches(self->sums, index, self->block, whole))
            return differs();
    }
    return NULL;
}

static struct error *has_hash(struct store *store, const char *path, const struct version *version,
                              GBytes *sums, bool *same)
{
    g_autofree char *block = g_malloc(block_length(version->size, 0));
    struct comparison comparison = {version->size, 0, sums, block, sha256_begin()};
    AUTO_ERROR *error =
        store->ops->get(store, path, 0, -1, &(struct store_sink){compare, &comparison}, NULL);
    *same = !error && g_str_equal(sha256_peek(comparison.sha256).hex, version->sha256.hex);
    EVP_MD_CTX_free(comparison.sha256);
    return error_is(error, ERROR_RETRYABLE) ? g_steal_pointer(&error) : NULL;
}

bool only_stamp_differs(const struct place *place, const struct store_item *found)
{
    if (!place || place->kind != PLACE_FILE || found->type != STORE_FILE)
        return false;
    struct store_item expected = item_of_place(place);
    return found->size == place->size && !store_same_file(&expected, found);
}

bool is_same_unhashed(const struct place *place, const struct store_item *found)
{
    struct store_item expected = item_of_place(place);
    return store_same_file(&expected, found) ||
           (path_within(place->path, ATTIC) && only_stamp_differs(place, found));
}

struct error *content_recognise(struct content *content, struct place *place, const char *path,
                                const struct store_item *found)
{
    struct version version;
    if (!only_stamp_differs(place, found))
        return NULL;
    journal_enter(content->journal);
    version_get(content->journal, place->version, &version);
    g_autoptr(GBytes) sums = version_sums(content->journal, place->version);
    TRY(journal_leave(content->journal, NULL));
    bool same = place->size == 0 || (!*version.sha256.hex && is_same_unhashed(place, found));
    if (!same && *version.sha256.hex && version.size == place->size)
        TRY(has_hash(content->store, path, &version, sums, &same));
    if (same) {
        g_free(place->stamp);
        place->stamp = g_strdup(found->stamp.text);
    }
    return NULL;
}
