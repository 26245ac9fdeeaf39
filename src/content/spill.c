#include "content/spill.h"

#include "base/log.h"
#include "base/pool.h"
#include "base/scope.h"
#include "content/readback.h"
#include "content/stager.h"

struct spill {
    struct content *content;
    struct store *store;
    const struct overlay *overlay;
    int64_t growing;       /* the piece that is appended to */
    struct hasher *hasher; /* of that piece; NULL if there is none */
    int64_t lost;          /* a piece that an append has destroyed */
};

struct piece {
    struct spill *spill;
    int64_t id;
    int64_t start;   /* its size before this spill */
    GArray *extents; /* of this spill: from the piece's offsets to the spool file's */
    int64_t size, sent;
    struct hasher *hasher;
    char *key;
    struct store_item stored;
};

struct spill *spill_new(struct content *content, const struct overlay *overlay)
{
    return NEW(struct spill, .content = content, .store = content_store(content),
               .overlay = overlay);
}

void spill_free(struct spill *spill)
{
    hasher_free(spill->hasher);
    g_free(spill);
}

static void piece_free(void *pointer)
{
    struct piece *piece = pointer;
    g_array_unref(piece->extents);
    hasher_free(piece->hasher);
    g_free(piece->key);
    g_free(piece);
}

static struct piece *add_piece(struct spill *spill, GPtrArray *pieces)
{
    struct piece *piece = g_new0(struct piece, 1);
    g_ptr_array_add(pieces, piece);
    piece->spill = spill;
    piece->extents = layout_new();
    /* If this spill fails, nobody knows how long the growing piece is; the next starts another. */
    piece->hasher = spill->hasher ? g_steal_pointer(&spill->hasher)
                                  : hasher_new(store_has(spill->store, STORE_CHECKS_HASH));
    piece->start = hasher_size(piece->hasher);
    piece->id = piece->start ? spill->growing : 0;
    return piece;
}

static void divide(struct spill *spill, int64_t piece_size, GPtrArray *pieces)
{
    const struct overlay *overlay = spill->overlay;
    struct piece *piece = NULL;
    for (unsigned i = 0; i < overlay->extents->len; i++) {
        const struct extent *own = layout_at(overlay->extents, i);
        for (int64_t done = 0, size; own->source == overlay->id && done < own->size; done += size) {
            if (!piece || piece->size == piece_size)
                piece = add_piece(spill, pieces);
            size = MIN(own->size - done, piece_size - piece->size);
            struct extent part = {piece->size, size, overlay->id, own->start + done};
            g_array_append_val(piece->extents, part);
            piece->size += size;
        }
    }
}

static struct error *name_pieces(struct journal *journal, const GPtrArray *pieces)
{
    journal_enter(journal);
    FOR_EACH(struct piece, piece, pieces) {
        piece->id = piece->id ? piece->id : journal_new_id(journal);
        piece->key = piece_key(journal, piece->id);
    }
    return journal_leave(journal, NULL);
}

static struct error *read_piece(void *context, void *buffer, size_t size, int64_t offset)
{
    const struct piece *piece = context;
    g_autoptr(GArray) parts = layout_cut(piece->extents, offset, (int64_t)size);
    for (unsigned i = 0; i < parts->len; i++) {
        const struct extent *part = layout_at(parts, i);
        TRY(spool_read(piece->spill->overlay->file, (char *)buffer + part->start - offset,
                       part->size, part->source_start));
    }
    content_note_progress(piece->spill->content);
    return NULL;
}

static struct error *read_unsent(void *context, void *buffer, size_t size, int64_t offset)
{
    return read_piece(context, buffer, size, ((struct piece *)context)->sent + offset);
}

static struct error *read_unsent_paced(void *context, void *buffer, size_t size, int64_t offset)
{
    struct store *store = ((struct piece *)context)->spill->store;
    pace_wait(&store->uploads, (int64_t)size, &store->cancelled);
    return read_unsent(context, buffer, size, offset);
}

/* After an append: what it has added, and the first block, to see that the rest is still there. */
static struct error *read_piece_back(const struct piece *piece)
{
    struct content *content = piece->spill->content;
    g_autoptr(GBytes) sums = hasher_sums(piece->hasher);
    int64_t start = piece->start / BLOCK_SIZE * BLOCK_SIZE;
    TRY(read_back_blocks(content, piece->key, sums, start, piece->start + piece->size));
    return start ? read_back_blocks(content, piece->key, sums, 0, BLOCK_SIZE) : NULL;
}

static struct error *send_bytes(struct piece *piece, int64_t size)
{
    struct store *store = piece->spill->store;
    struct sha256 hash = hasher_sha256(piece->hasher);
    int64_t start = piece->start + piece->sent;
    bool whole = !start && size == piece->size;
    struct store_source source = {
        read_unsent_paced, piece, size, *hash.hex && whole ? hash.hex : NULL, 0, read_unsent};
    TRY(start ? store->ops->append(store, piece->key, &source, &piece->stored)
              : store->ops->put(store, piece->key, &source, NULL, &piece->stored));
    piece->sent += size;
    if (piece->stored.size == start + size)
        return NULL;
    return error_new(ERROR_DAMAGED, "the store kept only a part of %s", piece->key);
}

static struct error *send_piece(struct piece *piece)
{
    struct store *store = piece->spill->store;
    /* The first append to a piece is made while the spool still has all of it. */
    if (!piece->start && piece->size > 1 && store_has(store, STORE_APPENDS))
        TRY(send_bytes(piece, piece->size / 2));
    TRY(send_bytes(piece, piece->size - piece->sent));
    return store_has(store, STORE_CHECKS_HASH) ? NULL : read_piece_back(piece);
}

/* After an append that went wrong: has it also destroyed what the piece had before? */
static void check_earlier_bytes(const struct piece *piece, GBytes *sums)
{
    struct spill *spill = piece->spill;
    struct error *error = read_back_blocks(spill->content, piece->key, sums, 0, piece->start);
    if (error_is(error, ERROR_DAMAGED))
        spill->lost = piece->id;
    log_error(LOG_WARNING, error);
}

static struct error *upload_piece(void *pieces, size_t index)
{
    struct piece *piece = ((GPtrArray *)pieces)->pdata[index];
    struct store *store = piece->spill->store;
    g_autofree char *block = g_malloc(BLOCK_SIZE);
    g_autoptr(GBytes) earlier = hasher_sums(piece->hasher);
    for (int64_t i = 0; i < block_count(piece->size); i++) {
        TRY(read_piece(piece, block, block_length(piece->size, i), i * BLOCK_SIZE));
        hasher_add(piece->hasher, block, block_length(piece->size, i));
    }
    struct error *error = send_piece(piece);
    if (error_is(error, ERROR_DAMAGED))
        store_disprove(store, STORE_APPENDS);
    if (error_is(error, ERROR_DAMAGED) && piece->start)
        check_earlier_bytes(piece, earlier);
    if (error && !piece->start)
        log_error(LOG_DEBUG, store->ops->remove(store, piece->key));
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

static void record_piece(struct journal *journal, const struct piece *piece, GArray *layout)
{
    g_autoptr(GBytes) sums = hasher_sums(piece->hasher);
    int64_t size = piece->start + piece->size;
    version_add(journal, &(struct version){.id = piece->id, .home = HOME_STORE, .whole = true},
                NULL);
    version_grow(journal, piece->id, size, sums);
    place_put(journal, &(struct place){.path = piece->key,
                                       .kind = PLACE_FILE,
                                       .version = piece->id,
                                       .size = size,
                                       .stamp = (char *)piece->stored.stamp.text});
    for (unsigned i = 0; i < piece->extents->len; i++) {
        const struct extent *part = layout_at(piece->extents, i);
        layout_paint(layout, (struct extent){part->source_start, part->size, piece->id,
                                             piece->start + part->start});
    }
}

/* Keeps the pieces from being swept while no version names them. */
static void hold_pieces(const struct spill *spill, const GArray *extents)
{
    g_autoptr(GArray) spilled = layout_new();
    for (unsigned i = 0; i < extents->len; i++)
        if (layout_at(extents, i)->source && layout_at(extents, i)->source != spill->overlay->id)
            g_array_append_val(spilled, *layout_at(extents, i));
    extents_replace(content_journal(spill->content), spill->overlay->id, spilled);
}

static struct error *record_pieces(struct spill *spill, const GPtrArray *pieces, GArray **result)
{
    struct journal *journal = content_journal(spill->content);
    g_autoptr(GArray) extents = g_array_copy(spill->overlay->extents);
    journal_enter(journal);
    FOR_EACH(struct piece, piece, pieces)
        record_piece(journal, piece, extents);
    hold_pieces(spill, extents);
    TRY(journal_leave(journal, NULL));
    if (pieces->len == 1 && store_has(spill->store, STORE_DIRECTORIES)) {
        struct piece *piece = pieces->pdata[0];
        spill->growing = piece->id;
        spill->hasher = g_steal_pointer(&piece->hasher);
    }
    *result = g_steal_pointer(&extents);
    return NULL;
}

/* What has been streamed becomes the growing piece, and leaves the spool without being sent again.
 */
static struct error *adopt_stream(struct spill *spill, struct streamed *streamed, GPtrArray *pieces)
{
    struct piece *piece =
        NEW(struct piece, .spill = spill, .id = streamed->id, .extents = layout_new(),
            .size = streamed->place.size, .hasher = g_steal_pointer(&streamed->hasher),
            .key = g_strdup(streamed->place.path), .stored = item_of_place(&streamed->place));
    g_ptr_array_add(pieces, piece);
    layout_paint(piece->extents, (struct extent){0, piece->size, spill->overlay->id, 0});
    g_clear_pointer(&spill->hasher, hasher_free);
    struct error *error = read_piece_back(piece) ?: store_flush(spill->store);
    if (error_is(error, ERROR_DAMAGED))
        store_disprove(spill->store, STORE_APPENDS);
    if (error)
        log_error(LOG_DEBUG, spill->store->ops->remove(spill->store, piece->key));
    return error;
}

static struct error *upload_own_bytes(struct spill *spill, GPtrArray *pieces)
{
    const GArray *extents = spill->overlay->extents;
    int64_t size = extents->len ? extent_end(layout_at(extents, extents->len - 1)) : 0;
    bool appends = store_has(spill->store, STORE_DIRECTORIES);
    /* The growing piece is the only copy of its bytes, and a wrong append would destroy it. */
    if (appends)
        TRY(store_try_again(spill->store, STORE_APPENDS));
    /* A piece that the draft has overwritten or truncated away may be deleted at any time. */
    if (!uses_piece(spill, spill->growing) || !store_has(spill->store, STORE_APPENDS))
        g_clear_pointer(&spill->hasher, hasher_free);
    divide(spill, appends ? INT64_MAX : CLAMP(size / 1000, 16 * MIB, GIB), pieces);
    TRY(name_pieces(content_journal(spill->content), pieces));
    TRY(pool_for(stager_threads(content_stager(spill->content)), pieces->len, upload_piece,
                 pieces));
    return store_flush(spill->store);
}

struct error *spill_run(struct spill *spill, GArray **extents)
{
    g_autoptr(GPtrArray) pieces = g_ptr_array_new_with_free_func(piece_free);
    g_auto(streamed_t) streamed = {0};
    TRY(stager_take(content_stager(spill->content), spill->overlay->id, &streamed)
            ? adopt_stream(spill, &streamed, pieces)
            : upload_own_bytes(spill, pieces));
    return record_pieces(spill, pieces, extents);
}
