#include "base/packed_text.h"

#include <string.h>

#include "base/compress.h"
#include "base/scope.h"

struct packed_text {
    GPtrArray *pieces; /* each is full */
    GString *end;
    pthread_mutex_t lock; /* for the rest */
    GString *unpacked;
    int64_t unpacked_number; /* of the piece that it holds, or -1 */
};

static GPtrArray *pieces_new(void)
{
    return g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
}

struct packed_text *packed_text_new(void)
{
    return NEW(struct packed_text, pieces_new(), g_string_new(NULL), PTHREAD_MUTEX_INITIALIZER,
               g_string_new(NULL), -1);
}

void packed_text_free(struct packed_text *text)
{
    g_ptr_array_unref(text->pieces);
    g_string_free(text->end, TRUE);
    g_string_free(text->unpacked, TRUE);
    g_free(text);
}

void packed_text_append(struct packed_text *text, const char *data, size_t size)
{
    for (size_t done = 0, length; done < size; done += length) {
        length = MIN(size - done, (size_t)PACKED_TEXT_PIECE - text->end->len);
        g_string_append_len(text->end, data + done, (gssize)length);
        if (text->end->len == PACKED_TEXT_PIECE) {
            g_ptr_array_add(text->pieces, compress_bytes(text->end->str, text->end->len));
            g_string_truncate(text->end, 0);
        }
    }
}

int64_t packed_text_size(const struct packed_text *text)
{
    return text->pieces->len * PACKED_TEXT_PIECE + (int64_t)text->end->len;
}

GPtrArray *packed_text_pieces(const struct packed_text *text)
{
    GPtrArray *pieces = pieces_new();
    FOR_EACH(GBytes, piece, text->pieces)
        g_ptr_array_add(pieces, g_bytes_ref(piece));
    if (text->end->len > 0)
        g_ptr_array_add(pieces, compress_bytes(text->end->str, text->end->len));
    return pieces;
}

/* NULL if it cannot be unpacked. */
static const char *plain_piece(struct packed_text *text, int64_t number)
{
    if (number == text->pieces->len)
        return text->end->str;
    if (number != text->unpacked_number) {
        size_t size;
        const void *data = g_bytes_get_data(text->pieces->pdata[number], &size);
        g_string_truncate(text->unpacked, 0);
        text->unpacked_number =
            expand_bytes(data, size, PACKED_TEXT_PIECE, text->unpacked) ? number : -1;
    }
    return number == text->unpacked_number ? text->unpacked->str : NULL;
}

struct error *packed_text_read(void *context, void *buffer, size_t size, int64_t offset)
{
    struct packed_text *text = context;
    LOCKED(&text->lock);
    int64_t end = offset + (int64_t)size;
    g_assert(offset >= 0 && end <= packed_text_size(text));
    for (int64_t at = offset, length; at < end; at += length) {
        const char *piece = plain_piece(text, at / PACKED_TEXT_PIECE);
        if (!piece)
            return error_new(ERROR_RETRYABLE, "there is no memory to unpack a text");
        length = MIN(end - at, PACKED_TEXT_PIECE - at % PACKED_TEXT_PIECE);
        memcpy((char *)buffer + (at - offset), piece + at % PACKED_TEXT_PIECE, length);
    }
    return NULL;
}
