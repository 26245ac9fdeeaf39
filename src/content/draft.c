/* Writing to a draft and reading from it. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/scope.h"
#include "base/text.h"
#include "content/draft_internal.h"

/* From then on the bytes that go to the store are no progress, and the wait for room can end. */
#define MOST_DAMAGED_SPILLS 3

struct draft *draft_begin(struct content *content, int64_t ino, int64_t base, int64_t size)
{
    struct draft *draft = g_new(struct draft, 1);
    *draft = (struct draft){.content = content,
                            .id = journal_new_id(content->journal),
                            .size = size,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .base = size ? base : 0,
                            .base_size = size,
                            .extents = layout_new(),
                            .hasher = size ? NULL : hasher_new(true)};
    reference_take(content->journal, REFERENCE_DRAFT, draft->id, draft->base);
    draft_row_put(content->journal, &(struct draft_row){draft->id, ino, NULL});
    LOCKED(&content->lock);
    g_queue_push_head(&content->drafts, draft);
    return draft;
}

void draft_free(struct draft *draft, bool keep_file)
{
    struct content *content = draft->content;
    pthread_mutex_lock(&content->lock);
    g_queue_remove(&content->drafts, draft);
    pthread_mutex_unlock(&content->lock);
    pthread_mutex_lock(&draft->lock); /* waits for another writer that is spilling it */
    pthread_mutex_unlock(&draft->lock);
    if (draft->base) {
        journal_enter(content->journal);
        references_drop(content->journal, REFERENCE_DRAFT, draft->id);
        error_free(journal_leave(content->journal, NULL));
    }
    if (keep_file)
        log_error(LOG_WARNING, draft_leave_slot(draft));
    if (draft->blob) {
        LOCKED(&content->lock);
        if (!keep_file)
            blob_drop(content, draft->blob);
        blob_release(content, draft->blob);
    }
    draft_forget_seal(draft);
    hasher_free(draft->hasher);
    hasher_free(draft->piece_hasher);
    g_array_unref(draft->extents);
    g_free(draft);
}

void draft_discard(struct draft *draft, bool set_aside)
{
    struct journal *journal = draft->content->journal;
    if (!set_aside) {
        LOCKED(&draft->lock);
        draft->sealing = true; /* no more spills */
        journal_enter(journal);
        extents_replace(journal, draft->id, NULL);
        draft_row_delete(journal, draft->id);
        log_error(LOG_WARNING, journal_leave(journal, NULL));
    }
    draft_free(draft, set_aside);
}

int64_t draft_size(const struct draft *draft)
{
    return draft->size;
}

static struct error *open_blob(struct draft *draft, bool small)
{
    LOCKED(&draft->content->lock);
    struct blob *blob = blob_add(draft->content, draft->id, false, 0);
    struct error *error =
        small && slot_lend(draft->content, blob) ? NULL : blob_use(draft->content, blob, true);
    if (error)
        blob_drop(draft->content, blob);
    else
        draft->blob = blob;
    return error;
}

struct error *draft_leave_slot(struct draft *draft)
{
    return draft->blob && draft->blob->slot
               ? slot_give_away(draft->content, draft->blob, draft->slot_size)
               : NULL;
}

static struct error *prepare_blob(struct draft *draft, int64_t offset, int64_t size)
{
    bool small = !draft->base && offset <= draft->slot_size && offset + size <= SMALL_SIZE;
    if (!draft->blob)
        return open_blob(draft, small);
    return small ? NULL : draft_leave_slot(draft);
}

static struct error *write_blob(struct draft *draft, const void *data, size_t size, int64_t offset)
{
    TRY(io_write_at(draft->blob->fd, data, size, offset));
    if (!draft->blob->slot || offset + (int64_t)size <= draft->slot_size)
        return NULL;
    TRY(slot_note_size(draft->blob, offset + (int64_t)size));
    draft->slot_size = offset + (int64_t)size;
    return NULL;
}

/* Bytes that have been hashed, and perhaps streamed, are changing or out of order. */
static void lose_order(struct draft *draft)
{
    g_clear_pointer(&draft->hasher, hasher_free);
    LOCKED(&draft->content->lock);
    if (draft->blob)
        stream_abandon(draft->content, draft->blob);
}

struct writing {
    struct draft *draft;
    const void *data;
    size_t size;
    int64_t offset;
};

static struct error *write_or_hash(void *context, size_t index)
{
    const struct writing *writing = context;
    if (index == 0)
        return write_blob(writing->draft, writing->data, writing->size, writing->offset);
    hasher_add(writing->draft->hasher, writing->data, writing->size);
    return NULL;
}

/* Hashing takes about as long as writing, so for a large write the two run side by side. */
static struct error *write_in_order(struct writing *writing)
{
    struct draft *draft = writing->draft;
    int64_t end = writing->offset + (int64_t)writing->size;
    TRY(writing->size >= 128 * KIB ? pool_for(draft->content->hashers, 2, write_or_hash, writing)
                                   : (write_or_hash(writing, 0) ?: write_or_hash(writing, 1)));
    if (writing->offset / STREAM_STEP == end / STREAM_STEP || draft->has_spilled)
        return NULL;
    LOCKED(&draft->content->lock);
    stream_offer(draft->content, draft->blob, end / STREAM_STEP * STREAM_STEP);
    return NULL;
}

/* Locks the draft with the most local bytes, unless that is `own` or it is in use. */
static struct draft *lock_larger_draft(struct draft *own)
{
    LOCKED(&own->content->lock);
    struct draft *largest = own;
    for (const GList *link = own->content->drafts.head; link; link = link->next)
        if (((struct draft *)link->data)->own_bytes > largest->own_bytes)
            largest = link->data;
    return largest != own && pthread_mutex_trylock(&largest->lock) == 0 ? largest : NULL;
}

static bool try_spill(struct draft *draft, int64_t at_least)
{
    if (!draft->content->may_spill || draft->sealing || draft->own_bytes < at_least)
        return false;
    struct error *error = draft_spill(draft);
    bool spilled = !error, damaged = error_is(error, ERROR_DAMAGED);
    draft->content->damaged_spills += damaged;
    log_error(damaged ? LOG_WARNING : LOG_INFO, error);
    return spilled;
}

/* Sealed content leaves by being published. Only what open files hold has to be spilled. */
static bool spill_something(struct draft *draft, bool desperate)
{
    int64_t at_least = desperate ? 1 : draft->content->options.cache_size / 8;
    struct draft *larger = lock_larger_draft(draft);
    bool spilled = larger && try_spill(larger, at_least);
    if (larger)
        pthread_mutex_unlock(&larger->lock);
    return spilled || try_spill(draft, at_least);
}

static struct error *no_room(const struct content *content, enum room room)
{
    g_autofree char *limit = text_size(content->options.cache_size);
    if (room == ROOM_DISK_FULL)
        return error_new(ERROR_SPOOL_FULL, "the disk of %s is full",
                         journal_directory(content->journal));
    return error_new(ERROR_SPOOL_FULL,
                     "unpublished content fills cache_size (%s) and the store takes none: see "
                     "stagefs status",
                     limit);
}

static struct error *make_room(struct draft *draft, int64_t bytes)
{
    struct content *content = draft->content;
    struct patience patience = {0};
    unsigned damaged_before = content->damaged_spills;
    for (enum room room; (room = space_take(content, draft->blob, bytes, true)) != ROOM_FOUND;) {
        /* A full disk is seldom ours to mend, so it gets less time. */
        patience.limit =
            MIN(content->options.patience, room == ROOM_DISK_FULL ? 3 * SECOND : NEVER);
        if (content->damaged_spills - damaged_before < MOST_DAMAGED_SPILLS || !patience.progress)
            patience.progress = MAX(patience.progress ?: clock_steady(), content->progress);
        if (content->hooks.pressure)
            content->hooks.pressure(content->hooks.context);
        if (spill_something(draft, clock_steady() - patience.progress > SECOND))
            continue;
        struct error *error = patience_check(&patience);
        if (error)
            return error_is(error, ERROR_INTERRUPTED) ? error
                                                      : error_first(no_room(content, room), error);
        LOCKED(&content->lock);
        clock_wait(&content->changed, &content->lock, patience_next_check());
    }
    return NULL;
}

static void give_back(struct draft *draft, int64_t bytes)
{
    LOCKED(&draft->content->lock);
    blob_count(draft->content, draft->blob, -bytes);
}

static int64_t own_bytes_in(const struct draft *draft, int64_t offset, int64_t size)
{
    return layout_count(draft->extents, offset, size, draft->id);
}

struct error *draft_write(struct draft *draft, const void *data, size_t size, int64_t offset)
{
    LOCKED(&draft->lock);
    TRY(draft_check_intact(draft));
    TRY(prepare_blob(draft, offset, (int64_t)size));
    TRY(make_room(draft, (int64_t)size));
    bool in_order = draft->hasher && offset == hasher_size(draft->hasher);
    struct error *error = in_order ? write_in_order(&(struct writing){draft, data, size, offset})
                                   : write_blob(draft, data, size, offset);
    int64_t overwritten = own_bytes_in(draft, offset, (int64_t)size);
    if (error || overwritten)
        give_back(draft, error ? (int64_t)size : overwritten);
    if (draft->hasher && (error || !in_order))
        lose_order(draft);
    if (error)
        return error_wrap(error, "%s/spool", journal_directory(draft->content->journal));
    layout_paint(draft->extents, (struct extent){offset, (int64_t)size, draft->id, offset});
    draft->own_bytes += (int64_t)size - overwritten;
    draft->size = MAX(draft->size, offset + (int64_t)size);
    return NULL;
}

static void drop_own_bytes(struct draft *draft, int64_t offset, int64_t size)
{
    int64_t bytes = own_bytes_in(draft, offset, size);
    if (bytes > 0) {
        if (!draft->blob->slot) /* whose trailer must stay */
            fallocate(draft->blob->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
        give_back(draft, bytes);
        draft->own_bytes -= bytes;
    }
    if (draft->hasher && offset < hasher_size(draft->hasher))
        lose_order(draft);
}

void draft_truncate(struct draft *draft, int64_t size)
{
    LOCKED(&draft->lock);
    if (size < draft->size)
        drop_own_bytes(draft, size, draft->size - size);
    layout_truncate(draft->extents, size);
    draft->base_size = MIN(draft->base_size, size);
    draft->size = size;
    if (size == 0 && !draft->hasher)
        draft->hasher = hasher_new(true);
}

void draft_punch(struct draft *draft, int64_t offset, int64_t size)
{
    LOCKED(&draft->lock);
    size = MIN(size, draft->size - offset);
    if (size <= 0)
        return;
    drop_own_bytes(draft, offset, size);
    layout_paint(draft->extents, (struct extent){.start = offset, .size = size});
}

struct error *draft_read_own(struct draft *draft, void *buffer, size_t size, int64_t offset,
                             GArray **rest)
{
    int64_t end = offset + (int64_t)size;
    g_autoptr(GArray) layout = layout_new();
    layout_paint(layout,
                 (struct extent){offset, MIN(end, draft->base_size) - offset, draft->base, offset});
    g_autoptr(GArray) written = layout_cut(draft->extents, offset, (int64_t)size);
    for (unsigned i = 0; i < written->len; i++)
        layout_paint(layout, *layout_at(written, i));
    g_autoptr(GArray) slice = layout_slice(layout, offset, (int64_t)size);
    *rest = layout_new();
    for (unsigned i = 0; i < slice->len; i++) {
        const struct extent *extent = layout_at(slice, i);
        char *target = (char *)buffer + extent->start - offset;
        if (extent->source == draft->id)
            TRY(io_read_at(draft->blob->fd, target, extent->size, extent->start));
        else if (extent->source)
            g_array_append_val(*rest, *extent);
        else
            memset(target, 0, extent->size);
    }
    return NULL;
}

struct error *draft_read(struct draft *draft, void *buffer, size_t size, int64_t offset,
                         GArray **rest)
{
    LOCKED(&draft->lock);
    return draft_read_own(draft, buffer, size, offset, rest);
}
