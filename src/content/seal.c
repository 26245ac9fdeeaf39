/* Turns a draft into a version, at a cost in proportion to what was written. */
#include <string.h>

#include "base/scope.h"
#include "content/draft_internal.h"

void draft_forget_seal(struct draft *draft)
{
    g_clear_pointer(&draft->sums, g_bytes_unref);
    g_clear_pointer(&draft->small, g_bytes_unref);
    g_clear_pointer(&draft->sealed_extents, g_array_unref);
    draft->sealing = false;
}

static bool is_all_own(const struct draft *draft)
{
    return draft->own_bytes == draft->size;
}

static void take_hashes(struct draft *draft, const struct hasher *hasher)
{
    draft->version.sha256 = hasher_sha256(hasher);
    draft->sums = hasher_sums(hasher);
}

/* Fills the rest of a small file from its base, if the journal has that. */
static bool complete_from_journal(struct draft *draft, char *data, const GArray *rest)
{
    if (rest->len == 0)
        return true;
    struct journal *journal = draft->content->journal;
    struct version base;
    journal_enter(journal);
    version_get(journal, draft->base, &base);
    g_autoptr(GBytes) small = small_get(journal, draft->base);
    AUTO_ERROR *error = journal_leave(journal, NULL);
    if (error || !small || !base.whole || (int64_t)g_bytes_get_size(small) != base.size)
        return false;
    for (unsigned i = 0; i < rest->len; i++) {
        const struct extent *extent = layout_at(rest, i);
        if (extent->source != draft->base)
            return false;
        memcpy(data + extent->start, (const char *)g_bytes_get_data(small, NULL) + extent->start,
               extent->size);
    }
    return true;
}

static struct error *prepare_small_file(struct draft *draft)
{
    size_t size = draft->size;
    g_autofree char *data = g_malloc(size + 1);
    g_autoptr(GArray) rest = NULL;
    TRY(draft_read_own(draft, data, size, 0, &rest));
    if (!complete_from_journal(draft, data, rest))
        return NULL;
    if (!draft->sums) {
        g_autoptr(hasher_t) hasher = hasher_new(true);
        hasher_add(hasher, data, size);
        take_hashes(draft, hasher);
    }
    draft->version.whole = true;
    draft->small = g_bytes_new_take(g_steal_pointer(&data), size);
    return NULL;
}

static struct error *pack_own_bytes(struct draft *draft)
{
    g_autofree char *data = g_malloc(draft->own_bytes + 1);
    int64_t packed = 0;
    for (unsigned i = 0; draft->sealed_extents && i < draft->sealed_extents->len; i++) {
        struct extent *extent = layout_at(draft->sealed_extents, i);
        if (extent->source != draft->id)
            continue;
        TRY(io_read_at(draft->blob->fd, data + packed, extent->size, extent->start));
        extent->source_start = packed;
        packed += extent->size;
    }
    draft->small = g_bytes_new_take(g_steal_pointer(&data), packed);
    return NULL;
}

struct error *draft_prepare_seal(struct draft *draft)
{
    LOCKED(&draft->lock);
    TRY(draft_check_intact(draft));
    draft_forget_seal(draft);
    draft->sealing = true;
    draft->was_flushed = false;
    draft->version =
        (struct version){.id = draft->id,
                         .size = draft->size,
                         .home = draft->own_bytes > SMALL_SIZE ? HOME_SPOOL : HOME_JOURNAL,
                         .whole = is_all_own(draft)};
    if (draft->hasher && hasher_size(draft->hasher) == draft->size)
        take_hashes(draft, draft->hasher);
    if (draft->size <= SMALL_SIZE)
        TRY(prepare_small_file(draft));
    if (!draft->version.whole) {
        draft->version.base = draft->base_size ? draft->base : 0;
        draft->version.base_size = draft->base_size;
        draft->sealed_extents = g_array_copy(draft->extents);
    }
    if (draft->version.home == HOME_JOURNAL)
        return draft->small ? NULL : pack_own_bytes(draft);
    /* Recovery can tell by the checksums whether a whole file arrived. Any other must be flushed.
     */
    if (draft->version.whole && draft->sums)
        return NULL;
    return spool_flush_file(draft->content, draft->blob->fd);
}

struct version draft_seal(struct draft *draft)
{
    struct journal *journal = draft->content->journal;
    struct version *version = &draft->version, base;
    draft_row_delete(journal, draft->id);
    if (draft->base && draft->extents->len == 0 && version_get(journal, draft->base, &base) &&
        base.size == draft->base_size && base.size == version->size) {
        g_clear_pointer(&draft->small, g_bytes_unref);
        if (draft->has_spilled)
            extents_replace(journal, draft->id, NULL);
        return base;
    }
    version_add(journal, version, draft->sums);
    if (draft->sealed_extents || draft->has_spilled)
        extents_replace(journal, draft->id, draft->sealed_extents);
    if (draft->small && g_bytes_get_size(draft->small) > 0)
        small_put(journal, draft->id, g_bytes_get_data(draft->small, NULL),
                  g_bytes_get_size(draft->small));
    if (version->home == HOME_SPOOL && version->whole && draft->sums)
        unflushed_add(journal, draft->id);
    return *version;
}

void draft_finish(struct draft *draft)
{
    if (draft->small) {
        LOCKED(&draft->content->lock);
        draft->content->small_bytes += (int64_t)g_bytes_get_size(draft->small);
    }
    draft_free(draft, draft->version.home == HOME_SPOOL);
}

void draft_unseal(struct draft *draft, int64_t ino)
{
    struct journal *journal = draft->content->journal;
    draft->was_flushed = draft->version.home == HOME_SPOOL && !unflushed_has(journal, draft->id);
    small_delete(journal, draft->id);
    version_delete(journal, draft->id);
    draft_row_put(journal, &(struct draft_row){draft->id, ino, NULL});
    draft_hold_pieces(draft);
}

struct error *draft_resume(struct draft *draft)
{
    /* A power cut must not bring back a seal that is trusted, over bytes that have changed since.
     */
    if (draft->was_flushed)
        TRY(content_flush(draft->content));
    LOCKED(&draft->lock);
    draft_forget_seal(draft);
    return NULL;
}
