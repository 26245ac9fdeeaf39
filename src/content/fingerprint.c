/* Hashes for versions that were not written in order. */
#include <errno.h>

#include "base/scope.h"
#include "content/internal.h"

/* Completes a layer's spool file, which then serves as the cache of the whole version. Otherwise a
 * database would be downloaded again after each commit. Every block is checked before use. */
static struct blob *begin_copy(struct content *content, const struct version *version)
{
    if (version->whole || version->size <= SMALL_SIZE ||
        version->size > content->options.cache_size / 4)
        return NULL;
    LOCKED(&content->lock);
    struct blob *blob = blob_find(content, version->id);
    blob = blob ? blob : blob_add(content, version->id, true, 0);
    AUTO_ERROR *error = blob->cached ? error_plain(ERROR_PERMANENT) : blob_use(content, blob, true);
    return error ? NULL : blob;
}

static void copy_block(struct content *content, struct blob *blob, const char *data, size_t length,
                       int64_t offset)
{
    bool zeros = data[0] == 0 && memcmp(data, data + 1, length - 1) == 0;
    if (!zeros && space_take(content, blob, (int64_t)length, false) == ROOM_FOUND)
        error_free(io_write_at(blob->fd, data, length, offset));
}

static struct error *hash_all(struct content *content, const struct version *version,
                              struct hasher *hasher)
{
    g_autofree char *data = g_malloc0(CLAMP(version->size, 1, BLOCK_SIZE));
    struct blob *copy = begin_copy(content, version);
    struct error *error = NULL;
    for (int64_t block = 0; block < block_count(version->size) && !error; block++) {
        size_t length = block_length(version->size, block);
        error = content->store->cancelled
                    ? error_plain(ERROR_INTERRUPTED)
                    : content_read(content, version->id, data, length, block * BLOCK_SIZE);
        if (!error)
            hasher_add(hasher, data, length);
        if (!error && copy)
            copy_block(content, copy, data, length, block * BLOCK_SIZE);
        content_note_progress(content);
    }
    LOCKED(&content->lock);
    if (copy)
        blob_release(content, copy);
    return error;
}

struct error *content_fingerprint(struct content *content, int64_t id, struct version *version,
                                  GBytes **sums)
{
    journal_enter(content->journal);
    bool exists = version_get(content->journal, id, version);
    *sums = version_sums(content->journal, id);
    TRY(journal_leave(content->journal, NULL));
    if (!exists)
        return error_new(ERROR_SOURCE_CHANGED, "its content is gone");
    if (*sums && *version->sha256.hex)
        return NULL;
    g_autoptr(hasher_t) hasher = hasher_new(true);
    TRY(hash_all(content, version, hasher));
    g_bytes_unref(*sums);
    *sums = hasher_sums(hasher);
    version->sha256 = hasher_sha256(hasher);
    journal_enter(content->journal);
    version_set_hashes(content->journal, id, &version->sha256, *sums);
    return journal_leave(content->journal, NULL);
}

struct error *content_fingerprint_remote(struct content *content, int64_t id)
{
    struct version version;
    g_autoptr(GBytes) sums = NULL;
    if (!content_is_remote(content, id))
        return NULL;
    struct error *error = content_fingerprint(content, id, &version, &sums);
    LOCKED(&content->lock);
    struct blob *blob = blob_find(content, id);
    if (blob && blob->clean && blob->users <= 1) /* the fetch may not have ended yet */
        blob_drop(content, blob);
    return error;
}
