/* Content on its way to the store. */
#include <inttypes.h>
#include <string.h>

#include "content/hasher.h"
#include "content/layout.h"
#include "publish/internal.h"

static struct error *load_block(struct version_source *self, int64_t index)
{
    size_t length = MIN(BLOCK_SIZE, self->version.size - index * BLOCK_SIZE);
    if (!self->block)
        self->block = g_malloc(MIN(BLOCK_SIZE, self->version.size));
    self->block_index = -1;
    TRY(content_read(self->publisher->content, self->version.id, self->block, length,
                     index * BLOCK_SIZE));
    if (!block_matches(self->sums, index, self->block, length))
        return error_new(ERROR_PERMANENT,
                         "the local copy fails its checksum at byte %" PRId64
                         ": check the state directory's disk, and write the file again",
                         index * BLOCK_SIZE);
    self->block_index = index;
    content_note_progress(self->publisher->content);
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
    struct store *store = self->publisher->store;
    pace_wait(&store->uploads, fresh, &store->cancelled);
    self->publisher->bytes_sent += fresh;
    self->counted += fresh;
    return NULL;
}

struct error *version_source_open(struct publisher *publisher, int64_t version, int64_t mtime,
                                  struct version_source *self)
{
    *self = (struct version_source){.publisher = publisher, .block_index = -1};
    TRY(content_fingerprint(publisher->content, version, &self->version, &self->sums));
    self->source = (struct store_source){
        read_checked, self, self->version.size, self->version.sha256.hex, mtime, peek_checked};
    return NULL;
}

void version_source_slice(const struct version_source *whole, int64_t start, int64_t size,
                          struct version_source *slice)
{
    *slice = (struct version_source){
        .source = {read_checked, slice, size,
                   size == whole->version.size ? whole->source.sha256 : NULL, whole->source.mtime,
                   peek_checked},
        .publisher = whole->publisher,
        .version = whole->version,
        .sums = g_bytes_ref(whole->sums),
        .start = start,
        .block_index = -1};
}

bool version_source_may_fetch(const struct version_source *self)
{
    struct journal *journal = self->publisher->journal;
    /* Whole blocks are read, to check them. */
    int64_t start = self->start / BLOCK_SIZE * BLOCK_SIZE;
    int64_t end =
        MIN(block_count(self->start + self->source.size) * BLOCK_SIZE, self->version.size);
    bool remote = false;
    journal_enter(journal);
    g_autoptr(GArray) layout =
        content_resolve(self->publisher->content, self->version.id, start, end - start);
    for (unsigned i = 0; layout && i < layout->len && !remote; i++) {
        struct version layer;
        remote =
            version_get(journal, layout_at(layout, i)->source, &layer) && layer.home == HOME_STORE;
    }
    AUTO_ERROR *error = journal_leave(journal, NULL);
    return remote || error;
}

static bool needs_slot(const struct version_source *self)
{
    return self->source.size > BLOCK_SIZE;
}

struct error *version_source_preload(struct version_source *self)
{
    if (!version_source_may_fetch(self))
        return NULL;
    while (needs_slot(self) && sem_wait(&self->publisher->preloads)) {
    }
    self->preloaded = g_malloc(self->source.size + 1);
    return read_blocks(self, self->preloaded, self->source.size, 0);
}

void version_source_close(struct version_source *self)
{
    if (self->preloaded && needs_slot(self))
        sem_post(&self->publisher->preloads);
    g_free(self->preloaded);
    g_bytes_unref(self->sums);
    g_free(self->block);
}
