/* Hashes for versions that were not written in order. */

#include "content/cache.h"
#include "content/need.h"

static bool is_zeros(const char *data, size_t length)
{
    return data[0] == 0 && memcmp(data, data + 1, length - 1) == 0;
}

/* What is read of a layer is kept as the cache of the whole version. Otherwise a database would be
 * downloaded again after each commit. */
static struct error *hash_all(struct content *content, struct need *need,
                              const struct version *version, struct hasher *hasher)
{
    g_autofree char *data = g_malloc0(CLAMP(version->size, 1, BLOCK_SIZE));
    bool keep = !version->whole && version->size > SMALL_SIZE &&
                version->size <= content->options.cache_size / 4;
    for (int64_t block = 0; block < block_count(version->size); block++) {
        size_t length = block_length(version->size, block);
        if (content->store->cancelled)
            return error_plain(ERROR_INTERRUPTED);
        TRY(need_check(need));
        TRY(content_read(content, version->id, data, length, block * BLOCK_SIZE));
        hasher_add(hasher, data, length);
        if (keep && !is_zeros(data, length))
            cache_prefill(content->cache, version->id, data, length, block * BLOCK_SIZE);
        content_note_effort(content);
    }
    return NULL;
}

struct error *content_fingerprint_for(struct content *content, struct need *need, int64_t id,
                                      struct version *version, GBytes **sums)
{
    struct journal *journal = content->journal;
    journal_enter_briefly(journal);
    bool exists = version_get(journal, id, version);
    *sums = version_sums(journal, id);
    TRY(journal_leave(journal, NULL));
    if (!exists)
        return error_new(ERROR_SOURCE_CHANGED, "its content is gone");
    if (*sums && *version->sha256.hex)
        return NULL;
    g_autoptr(hasher_t) hasher = hasher_new(true);
    TRY(hash_all(content, need, version, hasher));
    g_bytes_unref(*sums);
    *sums = hasher_sums(hasher);
    version->sha256 = hasher_sha256(hasher);
    journal_enter_briefly(journal);
    version_set_hashes(journal, id, &version->sha256, *sums);
    return journal_leave(journal, NULL);
}

struct error *content_fingerprint(struct content *content, int64_t id, struct version *version,
                                  GBytes **sums)
{
    return content_fingerprint_for(content, NULL, id, version, sums);
}

struct error *content_fingerprint_remote(struct content *content, int64_t id)
{
    struct version version;
    g_autoptr(GBytes) sums = NULL;
    enum content_location location;
    TRY(content_locate(content, id, &location));
    if (location != CONTENT_REMOTE)
        return NULL;
    struct error *error = content_fingerprint(content, id, &version, &sums);
    cache_delete(content->cache, id);
    return error;
}

static struct error *add_to_hasher(void *hasher, const void *data, size_t size)
{
    hasher_add(hasher, data, size);
    return NULL;
}

struct error *content_fingerprint_place(struct content *content, const struct place *place)
{
    struct journal *journal = content->journal;
    struct store *store = content->store;
    struct store_item found;
    journal_enter_briefly(journal);
    g_autoptr(GBytes) sums = version_sums(journal, place->version);
    TRY(journal_leave(journal, NULL));
    if (sums)
        return NULL;
    g_autoptr(hasher_t) hasher = hasher_new(true);
    struct store_sink sink = {add_to_hasher, hasher};
    TRY(error_ignore(store->ops->get(store, place->path, 0, -1, &sink, NULL), ERROR_ABSENT));
    TRY(store_look(store, place->path, &found));
    if (!is_same_unhashed(place, &found))
        return error_new(ERROR_SOURCE_CHANGED, "%s has changed on the store", place->path);
    if (hasher_size(hasher) != place->size)
        return error_new(ERROR_RETRYABLE, "%s has not arrived whole", place->path);
    struct sha256 sha256 = hasher_sha256(hasher);
    sums = hasher_sums(hasher);
    journal_enter_briefly(journal);
    version_set_hashes(journal, place->version, &sha256, sums);
    return journal_leave(journal, NULL);
}
