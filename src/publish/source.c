#include "publish/source.h"

#include <inttypes.h>
#include <string.h>

#include "content/hasher.h"
#include "content/layout.h"
#include "content/readback.h"
#include "publish/checks.h"

/* Under a low bwlimit, a whole buffer takes long. */
#define PACED_AT_ONCE (64 * KIB)

static struct error *load_block(struct version_source *self, int64_t index)
{
    size_t length = MIN(BLOCK_SIZE, self->version.size - index * BLOCK_SIZE);
    if (!self->block)
        self->block = g_malloc(MIN(BLOCK_SIZE, self->version.size));
    self->block_index = -1;
    TRY(need_check(self->need));
    if (self->small)
        memcpy(self->block, g_bytes_get_data(self->small, NULL), length);
    else
        TRY(content_read(self->parts->content, self->version.id, self->block, length,
                         index * BLOCK_SIZE));
    if (!block_matches(self->sums, index, self->block, length))
        return error_new(ERROR_PERMANENT,
                         "the local copy fails its checksum at byte %" PRId64
                         ": check the state directory's disk, and write the file again",
                         index * BLOCK_SIZE);
    self->block_index = index;
    content_note_effort(self->parts->content);
    return NULL;
}

static struct error *read_blocks(struct version_source *self, void *buffer, size_t size,
                                 int64_t offset)
{
    for (size_t done = 0, length; done < size; done += length) {
        int64_t at = self->start + offset + (int64_t)done;
        if (self->block_index != at / BLOCK_SIZE)
            TRY(load_block(self, at / BLOCK_SIZE));
        length = MIN(size - done, (size_t)(BLOCK_SIZE - at % BLOCK_SIZE));
        memcpy((char *)buffer + done, self->block + at % BLOCK_SIZE, length);
    }
    return NULL;
}

static struct error *peek_checked(void *context, void *buffer, size_t size, int64_t offset)
{
    struct version_source *self = context;
    if (!self->preloaded)
        return read_blocks(self, buffer, size, offset);
    memcpy(buffer, self->preloaded + offset, size);
    return NULL;
}

static struct error *read_checked(void *context, void *buffer, size_t size, int64_t offset)
{
    struct version_source *self = context;
    TRY(peek_checked(self, buffer, size, offset));
    /* A back end may start again. */
    int64_t fresh = MAX(offset + (int64_t)size - self->counted, 0);
    struct store *store = self->parts->store;
    for (int64_t paced = 0; paced < fresh; paced += PACED_AT_ONCE) {
        pace_wait(&store->uploads, MIN(fresh - paced, PACED_AT_ONCE), &store->cancelled);
        TRY(need_check(self->need));
    }
    self->parts->progress->bytes_sent += fresh;
    self->counted += fresh;
    return NULL;
}

/* Fills in the version, its checksums and its bytes, or leaves all that to the content. */
static struct error *load_small(struct journal *side, int64_t id, struct version_source *self)
{
    struct version *version = &self->version;
    journal_enter(side);
    bool is_small = version_get(side, id, version) && version->whole &&
                    version->home == HOME_JOURNAL && *version->sha256.hex;
    g_autoptr(GBytes) sums = is_small ? version_sums(side, id) : NULL;
    g_autoptr(GBytes) bytes = sums ? small_get(side, id) : NULL;
    TRY(journal_leave(side, NULL));
    if (bytes && (int64_t)g_bytes_get_size(bytes) == version->size && version->size <= BLOCK_SIZE) {
        self->sums = g_steal_pointer(&sums);
        self->small = g_steal_pointer(&bytes);
    }
    return NULL;
}

static struct error *open_source(const struct publish_parts *parts, struct need *need,
                                 int64_t version, int64_t mtime, struct version_source *self)
{
    *self = (struct version_source){.parts = parts, .need = need, .block_index = -1};
    TRY(load_small(parts->side, version, self));
    if (!self->small)
        TRY(content_fingerprint_for(parts->content, need, version, &self->version, &self->sums));
    self->wants_readback = parts->options->readback || self->version.strict;
    self->needs_readback = store_has(parts->store, STORE_CHECKS_HASH)
                               ? parts->options->readback
                               : self->wants_readback || uploads_lack_proof(parts);
    self->source = (struct store_source){
        read_checked, self, self->version.size, self->version.sha256.hex, mtime, peek_checked};
    return NULL;
}

struct error *version_source_open(const struct publish_parts *parts, int64_t version, int64_t mtime,
                                  struct version_source *self)
{
    return open_source(parts, NULL, version, mtime, self);
}

struct error *version_source_open_for(const struct publish_parts *parts, struct need *need,
                                      int64_t mtime, struct version_source *self)
{
    return open_source(parts, need, need->version, mtime, self);
}

void version_source_slice(const struct version_source *whole, int64_t start, int64_t size,
                          struct version_source *slice)
{
    *slice = *whole;
    slice->source.context = slice;
    slice->source.size = size;
    slice->source.sha256 = size == whole->version.size ? whole->source.sha256 : NULL;
    slice->sums = g_bytes_ref(whole->sums);
    slice->small = whole->small ? g_bytes_ref(whole->small) : NULL;
    slice->start = start;
    slice->counted = 0;
    slice->block = slice->preloaded = NULL;
    slice->block_index = -1;
}

struct error *version_source_may_fetch(const struct version_source *self, bool *fetches)
{
    struct journal *journal = self->parts->journal;
    *fetches = false;
    if (self->version.whole && self->version.home != HOME_STORE)
        return NULL;
    /* Whole blocks are read, to check them. */
    int64_t start = self->start / BLOCK_SIZE * BLOCK_SIZE;
    int64_t end =
        MIN(block_count(self->start + self->source.size) * BLOCK_SIZE, self->version.size);
    journal_enter_briefly(journal);
    g_autoptr(GArray) layout =
        content_resolve(self->parts->content, self->version.id, start, end - start);
    for (unsigned i = 0; layout && i < layout->len && !*fetches; i++) {
        struct version layer;
        *fetches =
            version_get(journal, layout_at(layout, i)->source, &layer) && layer.home == HOME_STORE;
    }
    return journal_leave(journal, NULL);
}

struct error *version_source_preload(struct version_source *self)
{
    bool fetches;
    TRY(version_source_may_fetch(self, &fetches));
    if (!fetches)
        return NULL;
    if (self->source.size > BLOCK_SIZE)
        semaphore_acquire(self->parts->preloads);
    self->preloaded = g_malloc(self->source.size + 1);
    return read_blocks(self, self->preloaded, self->source.size, 0);
}

struct filling {
    char *next, *end;
};

static struct error *fill(void *context, const void *data, size_t size)
{
    struct filling *filling = context;
    if (size > (size_t)(filling->end - filling->next))
        return error_new(ERROR_RETRYABLE, "the store has sent more than it was asked for");
    filling->next = mempcpy(filling->next, data, size);
    return NULL;
}

struct error *version_source_preload_packed(struct version_source *self, const struct place *member)
{
    AUTO_ERROR *loss = version_source_preload(self);
    if (!error_is(loss, ERROR_SOURCE_CHANGED))
        return g_steal_pointer(&loss);
    struct store *store = self->parts->store;
    g_autofree char *pack = place_key(member);
    struct filling filling = {self->preloaded, self->preloaded + self->source.size};
    TRY(error_ignore(store->ops->get(store, pack, member->pack_offset, self->source.size,
                                     &(struct store_sink){fill, &filling}, NULL),
                     ERROR_ABSENT));
    struct sha256 hash = sha256_of(self->preloaded, filling.next - self->preloaded);
    return g_str_equal(hash.hex, self->version.sha256.hex) ? NULL : g_steal_pointer(&loss);
}

/* The checksums of the blocks find damage as well as the SHA-256 does, and cost far less. */
struct error *version_source_read_back(const struct version_source *self, const char *key)
{
    return read_back_upload(self->parts->content, self->need, key, self->sums, self->version.size,
                            self->wants_readback ? self->source.sha256 : NULL);
}

void version_source_close(struct version_source *self)
{
    if (self->preloaded && self->source.size > BLOCK_SIZE)
        semaphore_release(self->parts->preloads);
    g_free(self->preloaded);
    g_bytes_unref(self->sums);
    g_bytes_unref(self->small);
    g_free(self->block);
}
