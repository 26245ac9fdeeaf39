#include "content/spill.h"

#include <string.h>

#include "base/log.h"
#include "base/pool.h"
#include "base/scope.h"
#include "content/pieces.h"
#include "content/readback.h"
#include "content/stager.h"
#include "journal/uploads.h"
#include "store/arrival.h"

/* They pass through memory. */
#define MOVED_AT_ONCE (8 * MIB)

struct spill {
    struct content *content;
    struct store *store;
    const struct overlay *overlay;
    struct pieces *pieces;
    int64_t growing; /* the piece that is appended to */
    char *growing_key;
    struct hasher *hasher; /* of that piece; NULL if there is none */
    int64_t in_doubt;      /* bytes that a failed append may have added to it */
    int64_t resumed_at;    /* after the last such failure */
    int64_t may_move;      /* bytes, until the next spill */
    int64_t lost;          /* a piece that an append has destroyed */
};

struct upload {
    struct spill *spill;
    struct piece piece;
    int64_t start;   /* its size before this spill */
    GArray *extents; /* of this spill: from the piece's offsets to the file's */
    int64_t size, sent;
    const char *moved; /* its bytes, if they come from other pieces and not from the spool */
};

struct spill *spill_new(struct content *content, const struct overlay *overlay)
{
    return NEW(struct spill, .content = content, .store = content->store, .overlay = overlay,
               .pieces = pieces_new(content));
}

void spill_free(struct spill *spill)
{
    hasher_free(spill->hasher);
    pieces_free(spill->pieces);
    g_free(spill->growing_key);
    g_free(spill);
}

static void upload_free(void *pointer)
{
    struct upload *upload = pointer;
    g_array_unref(upload->extents);
    piece_clear(&upload->piece);
    g_free(upload);
}

static struct upload *add_upload(struct spill *spill, GPtrArray *uploads, bool appends)
{
    struct upload *upload = NEW(struct upload, spill, .extents = layout_new());
    g_ptr_array_add(uploads, upload);
    upload->piece.hasher = appends ? hasher_copy(spill->hasher)
                                   : hasher_new(store_has(spill->store, STORE_CHECKS_HASH));
    upload->start = hasher_size(upload->piece.hasher);
    upload->piece.id = appends ? spill->growing : 0;
    upload->piece.key = appends ? g_strdup(spill->growing_key) : NULL;
    return upload;
}

static void divide(struct spill *spill, int64_t piece_size, GPtrArray *uploads)
{
    const struct overlay *overlay = spill->overlay;
    struct upload *upload = NULL;
    for (unsigned i = 0; i < overlay->extents->len; i++) {
        const struct extent *own = layout_at(overlay->extents, i);
        for (int64_t done = 0, size; own->source == overlay->id && done < own->size; done += size) {
            /* The server can copy only those parts of the file that lie in a single piece. */
            size = MIN(own->size - done, piece_size - (own->start + done) % piece_size);
            if (!upload || size > piece_size - upload->size)
                upload = add_upload(spill, uploads, spill->hasher != NULL);
            struct extent part = {upload->size, size, overlay->id, own->start + done};
            g_array_append_val(upload->extents, part);
            upload->size += size;
        }
    }
}

static struct error *read_piece(void *context, void *buffer, size_t size, int64_t offset)
{
    const struct upload *upload = context;
    g_autoptr(GArray) parts = layout_new();
    if (upload->moved)
        memcpy(buffer, upload->moved + offset, size);
    else
        layout_paint_range(parts, upload->extents, offset, (int64_t)size);
    for (unsigned i = 0; i < parts->len; i++) {
        const struct extent *part = layout_at(parts, i);
        TRY(spool_read(upload->spill->overlay->file, (char *)buffer + part->start - offset,
                       part->size, part->source_start));
    }
    content_note_effort(upload->spill->content);
    return NULL;
}

static struct error *read_unsent(void *context, void *buffer, size_t size, int64_t offset)
{
    return read_piece(context, buffer, size, ((struct upload *)context)->sent + offset);
}

static struct error *read_unsent_paced(void *context, void *buffer, size_t size, int64_t offset)
{
    struct store *store = ((struct upload *)context)->spill->store;
    pace_wait(&store->uploads, (int64_t)size, &store->cancelled);
    return read_unsent(context, buffer, size, offset);
}

/* After an append: what it has added, and the first block, to see that the rest is still there. */
static struct error *read_piece_back(const struct upload *upload)
{
    struct content *content = upload->spill->content;
    g_autoptr(GBytes) sums = hasher_sums(upload->piece.hasher);
    int64_t start = upload->start / BLOCK_SIZE * BLOCK_SIZE;
    TRY(read_back_blocks(content, upload->piece.key, sums, start, upload->start + upload->size));
    return start ? read_back_blocks(content, upload->piece.key, sums, 0, BLOCK_SIZE) : NULL;
}

static struct error *send_bytes(struct upload *upload, int64_t size)
{
    struct store *store = upload->spill->store;
    struct sha256 hash = hasher_sha256(upload->piece.hasher);
    int64_t start = upload->start + upload->sent;
    bool whole = !start && size == upload->size;
    struct store_source source = {
        read_unsent_paced, upload, size, *hash.hex && whole ? hash.hex : NULL, 0, read_unsent};
    TRY(start ? store->ops->append(store, upload->piece.key, &source, &upload->piece.stored)
              : store_put_and_watch(store, upload->piece.key, &source, &upload->piece.stored));
    upload->sent += size;
    if (upload->piece.stored.size == start + size)
        return NULL;
    return error_new(ERROR_DAMAGED, "the store kept only a part of %s", upload->piece.key);
}

static struct error *send_piece(struct upload *upload)
{
    struct store *store = upload->spill->store;
    /* The first append to a piece is made while the spool still has all of it. */
    if (!upload->start && !upload->moved && upload->size > 1 && store_has(store, STORE_APPENDS))
        TRY(send_bytes(upload, upload->size / 2));
    TRY(send_bytes(upload, upload->size - upload->sent));
    return store_has(store, STORE_CHECKS_HASH) ? NULL : read_piece_back(upload);
}

/* After an append that went wrong: has it also destroyed what the piece had before? */
static void check_earlier_bytes(const struct upload *upload, GBytes *sums)
{
    struct spill *spill = upload->spill;
    struct error *error =
        read_back_blocks(spill->content, upload->piece.key, sums, 0, upload->start);
    if (error_is(error, ERROR_DAMAGED))
        spill->lost = upload->piece.id;
    log_error(LOG_WARNING, error);
}

/* For a file that is written in order, what the failed append has added is what this one begins
 * with. Reading back will tell. A writer is waiting for room, so one try in vain is enough. */
static struct error *skip_what_arrived(struct upload *upload)
{
    struct spill *spill = upload->spill;
    int64_t end;
    TRY(stager_find_end(spill->store, upload->piece.key, upload->start,
                        upload->start + spill->in_doubt, &end));
    if (end < upload->start)
        return error_new(ERROR_DAMAGED, "the store kept only a part of %s", upload->piece.key);
    if (end > upload->start + upload->size || end == spill->resumed_at)
        return error_new(ERROR_CANCELLED, "%s cannot grow any further", upload->piece.key);
    spill->resumed_at = end;
    upload->sent = end - upload->start;
    return NULL;
}

static struct error *upload_piece(void *uploads, size_t index)
{
    struct upload *upload = ((GPtrArray *)uploads)->pdata[index];
    struct store *store = upload->spill->store;
    g_autofree char *block = g_malloc(BLOCK_SIZE);
    g_autoptr(GBytes) earlier = hasher_sums(upload->piece.hasher);
    for (int64_t i = 0; i < block_count(upload->size); i++) {
        TRY(read_piece(upload, block, block_length(upload->size, i), i * BLOCK_SIZE));
        hasher_add(upload->piece.hasher, block, block_length(upload->size, i));
    }
    bool resumes = upload->start && upload->spill->in_doubt;
    struct error *error = (resumes ? skip_what_arrived(upload) : NULL) ?: send_piece(upload);
    if (error_is(error, ERROR_DAMAGED) && !resumes)
        store_disprove(store, STORE_APPENDS);
    if (error_is(error, ERROR_DAMAGED) && upload->start)
        check_earlier_bytes(upload, earlier);
    if (error && !upload->start)
        log_error(LOG_DEBUG, store->ops->remove(store, upload->piece.key));
    return error;
}

static bool uses_piece(const struct spill *spill, int64_t piece)
{
    return piece && layout_count(spill->overlay->extents, 0, MAX_FILE_SIZE, piece) > 0;
}

struct error *spill_check(const struct spill *spill)
{
    return uses_piece(spill, spill->lost)
               ? error_new(ERROR_PERMANENT,
                           "the store has destroyed the start of a file that outgrew the "
                           "cache: write it again")
               : NULL;
}

static void record_piece(struct journal *journal, const struct upload *upload, GArray *layout)
{
    g_autoptr(GBytes) sums = hasher_sums(upload->piece.hasher);
    int64_t size = upload->start + upload->size;
    version_add(journal,
                &(struct version){.id = upload->piece.id, .home = HOME_STORE, .whole = true}, NULL);
    version_grow(journal, upload->piece.id, size, sums);
    upload_forget_file(journal, upload->piece.key);
    place_put(journal, &(struct place){.path = upload->piece.key,
                                       .kind = PLACE_FILE,
                                       .version = upload->piece.id,
                                       .size = size,
                                       .stamp = (char *)upload->piece.stored.stamp.text});
    for (unsigned i = 0; i < upload->extents->len; i++) {
        const struct extent *part = layout_at(upload->extents, i);
        layout_paint(layout, (struct extent){part->source_start, part->size, upload->piece.id,
                                             upload->start + part->start});
    }
}

/* Keeps the pieces from being swept while no version names them. */
static void hold_pieces(const struct spill *spill, const GArray *extents)
{
    g_autoptr(GArray) spilled = layout_new();
    for (unsigned i = 0; i < extents->len; i++)
        if (layout_at(extents, i)->source && layout_at(extents, i)->source != spill->overlay->id)
            g_array_append_val(spilled, *layout_at(extents, i));
    extents_replace(spill->content->journal, spill->overlay->id, spilled);
}

/* Replaces *extents by those that use the pieces. */
static struct error *record_pieces(struct spill *spill, const GPtrArray *uploads, GArray **extents)
{
    struct journal *journal = spill->content->journal;
    g_autoptr(GArray) next = g_array_copy(*extents);
    journal_enter(journal);
    FOR_EACH(struct upload, upload, uploads)
        record_piece(journal, upload, next);
    hold_pieces(spill, next);
    TRY(journal_leave(journal, NULL));
    FOR_EACH(struct upload, upload, uploads)
        pieces_add(spill->pieces, upload->piece.id, upload->start + upload->size);
    g_array_unref(*extents);
    *extents = g_steal_pointer(&next);
    return NULL;
}

/* What has been streamed becomes the growing piece, and leaves the spool as it is. */
static struct error *adopt_stream(struct spill *spill, struct piece piece, GPtrArray *uploads)
{
    struct upload *upload =
        NEW(struct upload, spill, piece, .extents = layout_new(), .size = piece.stored.size);
    g_ptr_array_add(uploads, upload);
    layout_paint(upload->extents, (struct extent){0, upload->size, spill->overlay->id, 0});
    g_clear_pointer(&spill->hasher, hasher_free);
    struct error *error = read_piece_back(upload) ?: store_flush(spill->store);
    if (error_is(error, ERROR_DAMAGED))
        store_disprove(spill->store, STORE_APPENDS);
    if (error)
        log_error(LOG_DEBUG, stager_discard(spill->content, upload->piece.key));
    return error;
}

static struct error *send_pieces(struct spill *spill, GPtrArray *uploads)
{
    journal_enter(spill->content->journal);
    FOR_EACH(struct upload, upload, uploads)
        if (!upload->piece.key)
            piece_name(spill->content->journal, &upload->piece);
    TRY(journal_leave(spill->content->journal, NULL));
    TRY(pool_for(stager_threads(spill->content->stager), uploads->len, upload_piece, uploads));
    return store_flush(spill->store);
}

/* One with waste would only get larger, and could never become the staged file. */
static bool may_grow(const struct spill *spill)
{
    return spill->hasher && store_has(spill->store, STORE_APPENDS) &&
           layout_count(spill->overlay->extents, 0, MAX_FILE_SIZE, spill->growing) ==
               hasher_size(spill->hasher);
}

static struct error *upload_own_bytes(struct spill *spill, GPtrArray *uploads)
{
    const GArray *extents = spill->overlay->extents;
    int64_t size = extents->len ? extent_end(layout_at(extents, extents->len - 1)) : 0;
    bool appends = store_has(spill->store, STORE_DIRECTORIES);
    /* The growing piece is the only copy of its bytes, and a wrong append would destroy it. */
    if (appends)
        TRY(store_try_again(spill->store, STORE_APPENDS));
    if (!may_grow(spill))
        g_clear_pointer(&spill->hasher, hasher_free);
    divide(spill, appends ? INT64_MAX : MIN(store_part_size(size, 1000), GIB), uploads);
    return send_pieces(spill, uploads);
}

/* Decides which piece the next spill appends to. */
static void note_outcome(struct spill *spill, GPtrArray *uploads, const struct error *error)
{
    if (uploads->len != 1 || !store_has(spill->store, STORE_DIRECTORIES))
        return;
    struct upload *upload = uploads->pdata[0];
    if (upload_outlasts(error)) {
        spill->in_doubt = MAX(spill->in_doubt, upload->size);
        return;
    }
    hasher_free(spill->hasher);
    spill->hasher = error ? NULL : g_steal_pointer(&upload->piece.hasher);
    spill->growing = upload->piece.id;
    g_free(spill->growing_key);
    spill->growing_key = g_strdup(upload->piece.key);
    spill->in_doubt = spill->resumed_at = 0;
}

/* Sets *size to 0 if no bytes are worth moving. */
static struct error *move_some(struct spill *spill, GArray **extents, int64_t *size)
{
    g_autoptr(GPtrArray) uploads = g_ptr_array_new_with_free_func(upload_free);
    g_autofree char *bytes = NULL;
    struct upload *upload = add_upload(spill, uploads, false);
    TRY(pieces_read_to_move(spill->pieces, *extents, MOVED_AT_ONCE, upload->extents, &bytes));
    unsigned count = upload->extents->len;
    *size = upload->size = count ? extent_end(layout_at(upload->extents, count - 1)) : 0;
    upload->moved = bytes;
    return count ? send_pieces(spill, uploads) ?: record_pieces(spill, uploads, extents) : NULL;
}

struct error *spill_run(struct spill *spill, GArray **result)
{
    g_autoptr(GPtrArray) uploads = g_ptr_array_new_with_free_func(upload_free);
    struct piece streamed = {0};
    TRY(stager_take(spill->content->stager, spill->overlay->id, &streamed));
    g_autoptr(GArray) extents = g_array_copy(spill->overlay->extents);
    struct error *error =
        streamed.key ? adopt_stream(spill, streamed, uploads) : upload_own_bytes(spill, uploads);
    error = error ?: record_pieces(spill, uploads, &extents);
    note_outcome(spill, uploads, error);
    TRY(error);
    /* The work is in proportion to what was spilled, so no write waits for a whole large file. */
    spill->may_move = 2 * overlay_own_bytes(spill->overlay, 0, MAX_FILE_SIZE);
    *result = g_steal_pointer(&extents);
    return NULL;
}

GArray *spill_limit_waste(struct spill *spill)
{
    log_error(LOG_INFO, pieces_drop_unused(spill->pieces, spill->overlay->extents));
    g_autoptr(GArray) extents = g_array_copy(spill->overlay->extents);
    int64_t moved = 0;
    struct error *error = spill->may_move > 0 ? move_some(spill, &extents, &moved) : NULL;
    bool has_moved = !error && moved > 0;
    log_error(LOG_INFO, error);
    spill->may_move -= moved;
    return has_moved ? g_steal_pointer(&extents) : NULL;
}
