/* Lets an open file outgrow the cache: its bytes move to the store as pieces, which are versions of
 * their own under staging names. A store that can append gets one growing piece, which later
 * becomes the staged file. Any other gets many, which are joined later. No byte leaves the spool
 * before the store has proved that it has it. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

#include "base/log.h"
#include "base/scope.h"
#include "content/draft_internal.h"
#include "content/readback.h"

struct piece {
    struct draft *draft;
    int64_t id;
    int64_t start;   /* its size before this spill */
    GArray *extents; /* of this spill: from the piece's offsets to the spool file's */
    int64_t size, sent;
    struct hasher *hasher;
    char *key;
    struct store_item stored;
};

static void piece_free(void *pointer)
{
    struct piece *piece = pointer;
    g_array_unref(piece->extents);
    hasher_free(piece->hasher);
    g_free(piece->key);
    g_free(piece);
}

static struct piece *add_piece(struct draft *draft, GPtrArray *pieces)
{
    struct piece *piece = g_new0(struct piece, 1);
    g_ptr_array_add(pieces, piece);
    piece->draft = draft;
    piece->extents = layout_new();
    /* If this spill fails, nobody knows how long the growing piece is; the next starts another. */
    piece->hasher = draft->piece_hasher
                        ? g_steal_pointer(&draft->piece_hasher)
                        : hasher_new(store_has(draft->content->store, STORE_CHECKS_HASH));
    piece->start = hasher_size(piece->hasher);
    piece->id = piece->start ? draft->piece : 0;
    return piece;
}

static GPtrArray *divide(struct draft *draft, int64_t piece_size)
{
    GPtrArray *pieces = g_ptr_array_new_with_free_func(piece_free);
    struct piece *piece = NULL;
    for (unsigned i = 0; i < draft->extents->len; i++) {
        const struct extent *own = layout_at(draft->extents, i);
        for (int64_t done = 0, size; own->source == draft->id && done < own->size; done += size) {
            if (!piece || piece->size == piece_size)
                piece = add_piece(draft, pieces);
            size = MIN(own->size - done, piece_size - piece->size);
            struct extent part = {piece->size, size, draft->id, own->start + done};
            g_array_append_val(piece->extents, part);
            piece->size += size;
        }
    }
    return pieces;
}

char *piece_key(struct journal *journal, int64_t id)
{
    g_autofree char *writer = setting_text(journal, "writer");
    return g_strdup_printf(STORE_STAGE "/%s-piece-%" PRId64, writer, id);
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
        TRY(io_read_at(piece->draft->blob->fd, (char *)buffer + part->start - offset, part->size,
                       part->source_start));
    }
    content_note_progress(piece->draft->content);
    return NULL;
}

static struct error *read_unsent(void *context, void *buffer, size_t size, int64_t offset)
{
    return read_piece(context, buffer, size, ((struct piece *)context)->sent + offset);
}

static struct error *read_unsent_paced(void *context, void *buffer, size_t size, int64_t offset)
{
    struct store *store = ((struct piece *)context)->draft->content->store;
    pace_wait(&store->uploads, (int64_t)size, &store->cancelled);
    return read_unsent(context, buffer, size, offset);
}

/* After an append: what it has added, and the first block, to see that the rest is still there. */
static struct error *read_piece_back(const struct piece *piece)
{
    struct content *content = piece->draft->content;
    g_autoptr(GBytes) sums = hasher_sums(piece->hasher);
    int64_t start = piece->start / BLOCK_SIZE * BLOCK_SIZE;
    TRY(read_back_blocks(content, piece->key, sums, start, piece->start + piece->size));
    return start ? read_back_blocks(content, piece->key, sums, 0, BLOCK_SIZE) : NULL;
}

static struct error *send_bytes(struct piece *piece, int64_t size)
{
    struct store *store = piece->draft->content->store;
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
    struct store *store = piece->draft->content->store;
    /* The first append to a piece is made while the spool still has all of it. */
    if (!piece->start && piece->size > 1 && store_has(store, STORE_APPENDS))
        TRY(send_bytes(piece, piece->size / 2));
    TRY(send_bytes(piece, piece->size - piece->sent));
    return store_has(store, STORE_CHECKS_HASH) ? NULL : read_piece_back(piece);
}

/* After an append that went wrong: has it also destroyed what the piece had before? */
static void check_earlier_bytes(const struct piece *piece, GBytes *sums)
{
    struct draft *draft = piece->draft;
    struct error *error = read_back_blocks(draft->content, piece->key, sums, 0, piece->start);
    if (error_is(error, ERROR_DAMAGED))
        draft->lost_piece = piece->id;
    log_error(LOG_WARNING, error);
}

static struct error *upload_piece(void *pieces, size_t index)
{
    struct piece *piece = ((GPtrArray *)pieces)->pdata[index];
    struct store *store = piece->draft->content->store;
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
        error_free(store->ops->remove(store, piece->key));
    return error;
}

struct error *draft_check_intact(const struct draft *draft)
{
    bool lost =
        draft->lost_piece && layout_count(draft->extents, 0, draft->size, draft->lost_piece);
    return lost ? error_new(ERROR_PERMANENT,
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

static void hold_pieces(const struct draft *draft, const GArray *layout)
{
    g_autoptr(GArray) spilled = layout_new();
    for (unsigned i = 0; i < layout->len; i++)
        if (layout_at(layout, i)->source && layout_at(layout, i)->source != draft->id)
            g_array_append_val(spilled, *layout_at(layout, i));
    extents_replace(draft->content->journal, draft->id, spilled);
}

void draft_hold_pieces(struct draft *draft)
{
    hold_pieces(draft, draft->extents);
}

/* A piece that the draft has overwritten or truncated away may be deleted at any time. */
static bool uses_piece(const struct draft *draft)
{
    return layout_count(draft->extents, 0, draft->size, draft->piece) > 0;
}

/* What has been streamed becomes the growing piece, and leaves the spool without being sent again.
 */
static struct error *adopt_stream(struct draft *draft)
{
    struct content *content = draft->content;
    __attribute__((cleanup(streamed_clear))) struct streamed streamed;
    if (!stream_finish(content, draft->id, &streamed))
        return NULL;
    int64_t size = streamed.place.size;
    g_autoptr(GArray) whole = layout_new(), layout = g_array_copy(draft->extents);
    layout_paint(whole, (struct extent){0, size, draft->id, 0});
    struct piece piece = {.draft = draft,
                          .id = streamed.id,
                          .extents = whole,
                          .size = size,
                          .hasher = streamed.hasher,
                          .key = streamed.place.path,
                          .stored = item_of_place(&streamed.place)};
    struct error *error = read_piece_back(&piece) ?: store_flush(content->store);
    if (error_is(error, ERROR_DAMAGED))
        store_disprove(content->store, STORE_APPENDS);
    if (error) {
        error_free(content->store->ops->remove(content->store, piece.key));
        return error;
    }
    journal_enter(content->journal);
    record_piece(content->journal, &piece, layout);
    hold_pieces(draft, layout);
    TRY(journal_leave(content->journal, NULL));
    g_array_unref(draft->extents);
    draft->extents = g_steal_pointer(&layout);
    draft->has_spilled = true;
    draft->piece = streamed.id;
    draft->piece_hasher = g_steal_pointer(&streamed.hasher);
    fallocate(draft->blob->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, size);
    draft->own_bytes -= size;
    LOCKED(&content->lock);
    blob_count(content, draft->blob, -size);
    return NULL;
}

struct error *draft_spill(struct draft *draft)
{
    TRY(draft_leave_slot(draft));
    TRY(adopt_stream(draft));
    struct content *content = draft->content;
    bool appends = store_has(content->store, STORE_DIRECTORIES);
    /* The growing piece is the only copy of its bytes, and a wrong append would destroy it. */
    if (appends)
        TRY(store_try_again(content->store, STORE_APPENDS));
    if (draft->piece_hasher && (!uses_piece(draft) || !store_has(content->store, STORE_APPENDS)))
        g_clear_pointer(&draft->piece_hasher, hasher_free);
    g_autoptr(GPtrArray) pieces =
        divide(draft, appends ? INT64_MAX : CLAMP(draft->size / 1000, 16 * MIB, GIB));
    TRY(name_pieces(content->journal, pieces));
    TRY(pool_for(content->fetchers, pieces->len, upload_piece, pieces));
    TRY(store_flush(content->store));

    g_autoptr(GArray) layout = g_array_copy(draft->extents);
    journal_enter(content->journal);
    FOR_EACH(struct piece, piece, pieces)
        record_piece(content->journal, piece, layout);
    hold_pieces(draft, layout);
    TRY(journal_leave(content->journal, NULL));

    g_array_unref(draft->extents);
    draft->extents = g_steal_pointer(&layout);
    draft->has_spilled = true;
    if (appends && pieces->len > 0) {
        struct piece *growing = pieces->pdata[0];
        draft->piece = growing->id;
        draft->piece_hasher = g_steal_pointer(&growing->hasher);
    }
    struct error *error =
        ftruncate(draft->blob->fd, 0) ? error_system(errno, "free the spool") : NULL;
    LOCKED(&content->lock);
    blob_count(content, draft->blob, -atomic_exchange(&draft->own_bytes, 0));
    pthread_cond_broadcast(&content->changed);
    return error;
}
