#include "base/compress.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>
#include <zstd.h>

#include "base/io.h"

#define LEVEL 1

G_DEFINE_AUTOPTR_CLEANUP_FUNC(ZSTD_CCtx, ZSTD_freeCCtx)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ZSTD_DCtx, ZSTD_freeDCtx)

GBytes *compress_bytes(const void *data, size_t size)
{
    size_t room = ZSTD_compressBound(size);
    char *packed = g_malloc(room);
    size_t length = ZSTD_compress(packed, room, data, size, LEVEL);
    if (ZSTD_isError(length))
        g_error("compress: %s", ZSTD_getErrorName(length));
    return g_bytes_new_take(g_realloc(packed, length), length);
}

bool expand_bytes(const void *data, size_t size, size_t limit, GString *text)
{
    unsigned long long length = ZSTD_getFrameContentSize(data, size);
    size_t start = text->len;
    if (length > limit)
        return false;
    g_string_set_size(text, start + length);
    return ZSTD_decompress(text->str + start, length, data, size) == length;
}

static struct error *refill(int fd, ZSTD_inBuffer *input)
{
    ssize_t size = read(fd, (void *)input->src, MIB);
    *input = (ZSTD_inBuffer){input->src, MAX(size, 0), 0};
    return size < 0 ? error_system(errno, "read") : NULL;
}

struct error *compress_file(int from, int to, const atomic_bool *cancelled)
{
    g_autoptr(ZSTD_CCtx) state = ZSTD_createCCtx();
    g_autofree char *buffers = g_malloc(2 * MIB);
    ZSTD_inBuffer input = {buffers, 0, 0};
    ZSTD_CCtx_setParameter(state, ZSTD_c_compressionLevel, LEVEL);
    for (int64_t written = 0; !*cancelled;) {
        if (input.pos == input.size)
            TRY(refill(from, &input));
        ZSTD_outBuffer output = {buffers + MIB, MIB, 0};
        size_t left =
            ZSTD_compressStream2(state, &output, &input, input.size ? ZSTD_e_continue : ZSTD_e_end);
        if (ZSTD_isError(left))
            return error_new(ERROR_PERMANENT, "compress: %s", ZSTD_getErrorName(left));
        TRY(io_write_at(to, output.dst, output.pos, written));
        written += (int64_t)output.pos;
        if (!input.size && !left)
            return NULL;
    }
    return error_plain(ERROR_INTERRUPTED);
}

struct error *expand_file(int from, int to, int64_t limit)
{
    g_autoptr(ZSTD_DCtx) state = ZSTD_createDCtx();
    g_autofree char *buffers = g_malloc(2 * MIB);
    ZSTD_inBuffer input = {buffers, 0, 0};
    for (int64_t written = 0;;) {
        if (input.pos == input.size)
            TRY(refill(from, &input));
        ZSTD_outBuffer output = {buffers + MIB, MIB, 0};
        size_t left = ZSTD_decompressStream(state, &output, &input);
        if (ZSTD_isError(left) || (left && !input.size && !output.pos))
            return error_new(ERROR_DAMAGED, "it is no whole Zstandard frame");
        if ((int64_t)output.pos > limit - written)
            return error_new(ERROR_DAMAGED, "it unpacks to more than %" PRId64 " bytes", limit);
        TRY(io_write_at(to, output.dst, output.pos, written));
        written += (int64_t)output.pos;
        if (!left)
            return NULL;
    }
}
