#include "content/draft.h"

#include "base/log.h"
#include "base/pool.h"
#include "base/scope.h"
#include "content/aside.h"
#include "content/spill.h"
#include "content/stager.h"

#define MOST_SPILLS_AT_ONCE 64
/* Bytes that the disk fails to read so often are lost. All later changes wait for their seal. */
#define MOST_FAILED_READS 3

enum draft_state { DRAFT_OPEN, DRAFT_SPILLING, DRAFT_SEALING, DRAFT_FAILED, DRAFT_ENDED };
#define TO(state) (1u << (state))

static const unsigned legal_moves[] = {
    [DRAFT_OPEN] = TO(DRAFT_SPILLING) | TO(DRAFT_SEALING) | TO(DRAFT_FAILED) | TO(DRAFT_ENDED),
    /* Some writer is moving its bytes to the store. It can be read, and all else waits. */
    [DRAFT_SPILLING] = TO(DRAFT_OPEN),
    /* Its bytes are final, and nobody but its owner touches it. */
    [DRAFT_SEALING] = TO(DRAFT_FAILED) | TO(DRAFT_ENDED),
    /* The disk has lost some of its bytes, and nobody knows which. */
    [DRAFT_FAILED] = TO(DRAFT_ENDED),
    [DRAFT_ENDED] = 0,
};

struct draft {
    struct content *content;
    GList link;
    atomic_llong size;
    atomic_llong own_bytes; /* in the spool */

    pthread_mutex_t lock;
    pthread_cond_t moved;
    enum draft_state state;
    struct overlay overlay;
    bool flushed;          /* since its last write */
    struct hasher *hasher; /* NULL once a write has come out of order */
    struct spill *spill;   /* NULL until it first spills */
    struct seal_rows rows; /* while it is sealing */
};

struct drafts {
    struct pool *hashers;
    pthread_mutex_t lock;
    GQueue all;
};

struct drafts *drafts_new(void)
{
    return NEW(struct drafts, .hashers = pool_new(MAX(g_get_num_processors(), 2)),
               .lock = PTHREAD_MUTEX_INITIALIZER);
}

void drafts_free(struct drafts *drafts)
{
    pool_free(drafts->hashers);
    g_free(drafts);
}

static void move(struct draft *draft, enum draft_state next)
{
    g_assert(legal_moves[draft->state] & TO(next));
    draft->state = next;
    pthread_cond_broadcast(&draft->moved);
}

static void await_spill(struct draft *draft)
{
    while (draft->state == DRAFT_SPILLING)
        clock_wait(&draft->moved, &draft->lock, NEVER);
}

static struct error *check_file(struct draft *draft)
{
    struct error *error = draft->overlay.file ? spool_check(draft->overlay.file) : NULL;
    if (error && (draft->state == DRAFT_OPEN || draft->state == DRAFT_SEALING))
        move(draft, DRAFT_FAILED);
    return error;
}

static struct error *await_open(struct draft *draft)
{
    await_spill(draft);
    TRY(check_file(draft));
    g_assert(draft->state == DRAFT_OPEN);
    return draft->spill ? spill_check(draft->spill) : NULL;
}

struct draft *draft_begin(struct content *content, int64_t ino, int64_t base, int64_t size)
{
    struct journal *journal = content->journal;
    struct drafts *drafts = content->drafts;
    struct draft *draft =
        NEW(struct draft, .content = content, .size = size, .lock = PTHREAD_MUTEX_INITIALIZER,
            .moved = PTHREAD_COND_INITIALIZER,
            .overlay = {journal_new_id(journal), size ? base : 0, size, layout_new(), NULL},
            .hasher = size ? NULL : hasher_new(true));
    draft->link.data = draft;
    reference_take(journal, REFERENCE_DRAFT, draft->overlay.id, draft->overlay.base);
    draft_row_put(journal, &(struct draft_row){draft->overlay.id, ino, NULL});
    LOCKED(&drafts->lock);
    g_queue_push_head_link(&drafts->all, &draft->link);
    return draft;
}

int64_t draft_size(const struct draft *draft)
{
    return draft->size;
}

struct error *draft_read(struct draft *draft, void *buffer, size_t size, int64_t offset,
                         GArray **rest)
{
    LOCKED(&draft->lock);
    TRY(check_file(draft));
    return overlay_read(&draft->overlay, buffer, size, offset, rest);
}

/* Spilling. */

static void free_own_bytes(struct draft *draft, int64_t offset, int64_t size)
{
    int64_t bytes = overlay_own_bytes(&draft->overlay, offset, size);
    if (bytes == 0)
        return;
    spool_punch(draft->overlay.file, offset, size);
    spool_charge(draft->overlay.file, -bytes);
    draft->own_bytes -= bytes;
}

/* Frees whole runs between the extents that stay, so that no disk block is left half used. */
static void take_spilled_extents(struct draft *draft, GArray *extents)
{
    int64_t start = 0;
    for (unsigned i = 0; i < extents->len; i++)
        if (layout_at(extents, i)->source == draft->overlay.id) {
            free_own_bytes(draft, start, layout_at(extents, i)->start - start);
            start = extent_end(layout_at(extents, i));
        }
    free_own_bytes(draft, start, MAX_FILE_SIZE - start);
    g_array_unref(draft->overlay.extents);
    draft->overlay.extents = extents;
}

static bool begin_spill(struct draft *draft)
{
    if (pthread_mutex_trylock(&draft->lock))
        return false;
    error_free(check_file(draft));
    bool begun = draft->state == DRAFT_OPEN && draft->own_bytes > 0;
    if (begun) {
        draft->spill = draft->spill ?: spill_new(draft->content, &draft->overlay);
        move(draft, DRAFT_SPILLING);
    }
    pthread_mutex_unlock(&draft->lock);
    return begun;
}

struct draft_bytes drafts_bytes(struct drafts *drafts)
{
    struct draft_bytes bytes = {0};
    LOCKED(&drafts->lock);
    for (const GList *link = drafts->all.head; link; link = link->next) {
        int64_t own = ((struct draft *)link->data)->own_bytes;
        bytes.total += own;
        bytes.largest = MAX(bytes.largest, own);
    }
    return bytes;
}

struct candidate {
    struct draft *draft;
    int64_t bytes;
};

static int largest_first(const void *a, const void *b)
{
    const struct candidate *first = a, *second = b;
    return (first->bytes < second->bytes) - (first->bytes > second->bytes);
}

GPtrArray *drafts_begin_spills(struct drafts *drafts, int64_t at_least, int64_t wanted)
{
    g_autoptr(GArray) candidates = g_array_new(FALSE, FALSE, sizeof(struct candidate));
    LOCKED(&drafts->lock);
    for (const GList *link = drafts->all.head; link; link = link->next) {
        struct candidate candidate = {link->data, ((struct draft *)link->data)->own_bytes};
        if (candidate.bytes >= at_least)
            g_array_append_val(candidates, candidate);
    }
    g_array_sort(candidates, largest_first);
    GPtrArray *begun = g_ptr_array_new();
    for (unsigned i = 0; i < candidates->len && wanted >= 0 && begun->len < MOST_SPILLS_AT_ONCE;
         i++) {
        const struct candidate *candidate = &g_array_index(candidates, struct candidate, i);
        if (!begin_spill(candidate->draft))
            continue;
        g_ptr_array_add(begun, candidate->draft);
        wanted -= candidate->bytes;
    }
    return begun;
}

struct error *draft_spill(struct draft *draft)
{
    GArray *extents = NULL;
    struct error *error = spill_run(draft->spill, &extents);
    for (; extents; extents = spill_limit_waste(draft->spill)) {
        pthread_mutex_lock(&draft->lock);
        log_error(LOG_WARNING, spool_leave_slot(draft->overlay.file));
        take_spilled_extents(draft, extents);
        pthread_mutex_unlock(&draft->lock);
    }
    LOCKED(&draft->lock);
    move(draft, DRAFT_OPEN);
    return error;
}

/* Writing. */

/* Bytes that have been hashed, and perhaps streamed, are changing or out of order. */
static void lose_order(struct draft *draft)
{
    g_clear_pointer(&draft->hasher, hasher_free);
    stager_abandon(draft->content->stager, draft->overlay.id);
}

struct writing {
    struct draft *draft;
    const void *data;
    size_t size;
    int64_t offset;
};

static struct error *write_or_hash(void *context, size_t index)
{
    const struct writing *self = context;
    if (index == 0)
        return spool_write(self->draft->overlay.file, self->data, self->size, self->offset);
    hasher_add(self->draft->hasher, self->data, self->size);
    return NULL;
}

/* Hashing takes about as long as writing, so for a large write the two run side by side. */
static struct error *write_in_order(struct writing *writing)
{
    struct draft *draft = writing->draft;
    int64_t end = writing->offset + (int64_t)writing->size;
    TRY(writing->size >= 128 * KIB
            ? pool_for(draft->content->drafts->hashers, 2, write_or_hash, writing)
            : (write_or_hash(writing, 0) ?: write_or_hash(writing, 1)));
    if (writing->offset / STREAM_STEP != end / STREAM_STEP && draft->own_bytes == writing->offset)
        stager_offer(draft->content->stager, draft->overlay.id, end / STREAM_STEP * STREAM_STEP);
    return NULL;
}

static struct error *write_bytes(struct writing *writing)
{
    struct draft *draft = writing->draft;
    struct overlay *overlay = &draft->overlay;
    int64_t offset = writing->offset, size = (int64_t)writing->size;
    LOCKED(&draft->lock);
    TRY(await_open(draft));
    if (!overlay->file)
        TRY(spool_create(draft->content->spool, overlay->id,
                         !overlay->base && offset == 0 && size <= SMALL_SIZE, &overlay->file));
    int64_t overwritten = overlay_own_bytes(overlay, offset, size);
    if (overwritten && overwritten < size) /* or a full disk could stop it after those bytes */
        TRY(spool_allocate(overlay->file, offset, size));
    draft->flushed = false;
    bool in_order = draft->hasher && offset == hasher_size(draft->hasher);
    struct error *error = in_order ? write_in_order(writing) : write_or_hash(writing, 0);
    if (draft->hasher && (error || !in_order))
        lose_order(draft);
    TRY(error);
    spool_charge(overlay->file, size);
    if (overwritten)
        spool_charge(overlay->file, -overwritten);
    layout_paint(overlay->extents, (struct extent){offset, size, overlay->id, offset});
    draft->own_bytes += size - overwritten;
    draft->size = MAX(draft->size, offset + size);
    return NULL;
}

struct error *draft_write(struct draft *draft, const void *data, size_t size, int64_t offset)
{
    return write_bytes(&(struct writing){draft, data, size, offset});
}

static void drop_bytes(struct draft *draft, int64_t offset, int64_t size)
{
    free_own_bytes(draft, offset, size);
    if (draft->hasher && offset < hasher_size(draft->hasher))
        lose_order(draft);
}

void draft_truncate(struct draft *draft, int64_t size)
{
    LOCKED(&draft->lock);
    await_spill(draft);
    if (size < draft->size)
        drop_bytes(draft, size, draft->size - size);
    layout_truncate(draft->overlay.extents, size);
    draft->overlay.base_size = MIN(draft->overlay.base_size, size);
    draft->size = size;
    if (size == 0 && !draft->hasher)
        draft->hasher = hasher_new(true);
}

void draft_punch(struct draft *draft, int64_t offset, int64_t size)
{
    LOCKED(&draft->lock);
    await_spill(draft);
    size = MIN(size, draft->size - offset);
    if (size <= 0)
        return;
    drop_bytes(draft, offset, size);
    layout_paint(draft->overlay.extents, (struct extent){.start = offset, .size = size});
}

/* Sealing and ending. */

static bool is_checkable(const struct draft *draft)
{
    return draft->own_bytes == draft->size && draft->hasher &&
           hasher_size(draft->hasher) == draft->size;
}

static bool is_on_disk(const struct draft *draft)
{
    return draft->own_bytes <= SMALL_SIZE || draft->flushed;
}

struct error *draft_flush(struct draft *draft, bool if_checkable)
{
    pthread_mutex_lock(&draft->lock);
    struct error *error = draft->state == DRAFT_SEALING ? check_file(draft) : await_open(draft);
    bool needed = !error && !is_on_disk(draft) && (if_checkable || !is_checkable(draft));
    pthread_mutex_unlock(&draft->lock);
    if (!needed)
        return error;
    TRY(spool_flush(draft->overlay.file));
    draft->flushed = true;
    return NULL;
}

static struct error *begin_seal(struct draft *draft)
{
    LOCKED(&draft->lock);
    if (draft->state == DRAFT_SEALING)
        return NULL;
    TRY(await_open(draft));
    move(draft, DRAFT_SEALING);
    return NULL;
}

struct error *draft_prepare_seal(struct draft *draft, bool *on_disk)
{
    TRY(begin_seal(draft));
    TRY(draft_flush(draft, !on_disk));
    if (on_disk)
        *on_disk = is_on_disk(draft);
    for (int attempt = 1;; attempt++) {
        struct error *error = seal_prepare(draft->content->journal, &draft->overlay, draft->size,
                                           draft->hasher, &draft->rows);
        if (!error_is(error, ERROR_IO))
            return error;
        if (attempt == MOST_FAILED_READS)
            return error_recode(error, ERROR_PERMANENT);
        error_free(error);
    }
}

struct version draft_seal(struct draft *draft)
{
    struct journal *journal = draft->content->journal;
    g_assert(draft->state == DRAFT_SEALING);
    draft_row_delete(journal, draft->overlay.id);
    if (draft->overlay.base)
        references_drop(journal, REFERENCE_DRAFT, draft->overlay.id);
    if (draft->spill)
        extents_replace(journal, draft->overlay.id, NULL);
    return seal_record(journal, &draft->overlay, &draft->rows);
}

static void end(struct draft *draft)
{
    struct drafts *drafts = draft->content->drafts;
    pthread_mutex_lock(&drafts->lock);
    g_queue_unlink(&drafts->all, &draft->link);
    pthread_mutex_unlock(&drafts->lock);
    LOCKED(&draft->lock);
    await_spill(draft);
    move(draft, DRAFT_ENDED);
}

static void draft_free(struct draft *draft, bool keep_file)
{
    struct overlay *overlay = &draft->overlay;
    if (overlay->file && keep_file) {
        log_error(LOG_WARNING, spool_leave_slot(overlay->file));
    } else if (overlay->file) {
        stager_abandon(draft->content->stager, overlay->id);
        spool_remove(draft->content->spool, overlay->id, NULL);
    }
    g_clear_pointer(&overlay->file, spool_release);
    seal_rows_clear(&draft->rows);
    g_clear_pointer(&draft->spill, spill_free);
    hasher_free(draft->hasher);
    g_array_unref(overlay->extents);
    g_free(draft);
}

void draft_finish(struct draft *draft)
{
    end(draft);
    if (draft->rows.small)
        room_count(draft->content->room, ROOM_JOURNAL,
                   (int64_t)g_bytes_get_size(draft->rows.small));
    if (!is_on_disk(draft))
        spool_hold_open(draft->overlay.file);
    draft_free(draft, draft->rows.version.home == HOME_SPOOL);
}

void draft_end_changes(struct draft *draft)
{
    LOCKED(&draft->lock);
    await_spill(draft);
    if (draft->state == DRAFT_OPEN)
        move(draft, DRAFT_SEALING);
}

struct error *draft_set_aside(struct draft *draft, int64_t ino, const char *why, bool *is_told)
{
    struct draft_row row = {draft->overlay.id, ino, NULL};
    TRY(draft->overlay.file ? spool_leave_slot(draft->overlay.file) : NULL);
    TRY(aside_draft(draft->content, &row, why));
    if (is_told)
        *is_told = row.set_aside;
    if (row.set_aside || !journal_has_failed(draft->content->journal))
        spool_remove(draft->content->spool, row.id, NULL);
    g_free(row.set_aside);
    return NULL;
}

/* The file goes before the row: without that, a start-up would set it aside. */
void draft_discard(struct draft *draft, bool set_aside)
{
    struct journal *journal = draft->content->journal;
    int64_t id = draft->overlay.id;
    end(draft);
    stager_abandon(draft->content->stager, id);
    draft_free(draft, set_aside);
    journal_enter_briefly(journal);
    references_drop(journal, REFERENCE_DRAFT, id);
    if (!set_aside) {
        extents_replace(journal, id, NULL);
        draft_row_delete(journal, id);
    }
    log_error(LOG_WARNING, journal_leave(journal, NULL));
}
