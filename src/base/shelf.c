#include "base/shelf.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/io.h"
#include "base/scope.h"

#define IN_MEMORY (512 * KIB)

struct piece {
    GBytes *bytes; /* NULL if it is in the file */
    int64_t offset;
    size_t size;
};

struct shelf {
    char *directory; /* NULL once the disk has refused */
    int fd;
    int64_t in_memory, in_file;
    GArray *pieces;
};

static void piece_clear(void *piece)
{
    g_bytes_unref(((struct piece *)piece)->bytes);
}

struct shelf *shelf_new(const char *directory)
{
    GArray *pieces = g_array_new(FALSE, FALSE, sizeof(struct piece));
    g_array_set_clear_func(pieces, piece_clear);
    return NEW(struct shelf, g_strdup(directory), -1, .pieces = pieces);
}

void shelf_free(struct shelf *shelf)
{
    if (shelf->fd >= 0)
        close(shelf->fd);
    g_array_unref(shelf->pieces);
    g_free(shelf->directory);
    g_free(shelf);
}

static bool write_out(struct shelf *shelf, const struct piece *piece)
{
    if (shelf->fd < 0)
        shelf->fd = open(shelf->directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (shelf->fd < 0)
        return false;
    AUTO_ERROR *error =
        io_write_at(shelf->fd, g_bytes_get_data(piece->bytes, NULL), piece->size, piece->offset);
    return !error;
}

unsigned shelf_put(struct shelf *shelf, GBytes *bytes)
{
    struct piece piece = {bytes, shelf->in_file, g_bytes_get_size(bytes)};
    if (shelf->in_memory < IN_MEMORY || !shelf->directory) {
        shelf->in_memory += (int64_t)piece.size;
    } else if (write_out(shelf, &piece)) {
        shelf->in_file += (int64_t)piece.size;
        g_clear_pointer(&piece.bytes, g_bytes_unref);
    } else {
        g_clear_pointer(&shelf->directory, g_free);
    }
    g_array_append_val(shelf->pieces, piece);
    return shelf->pieces->len - 1;
}

unsigned shelf_count(const struct shelf *shelf)
{
    return shelf->pieces->len;
}

struct error *shelf_get(const struct shelf *shelf, unsigned number, GBytes **bytes)
{
    const struct piece *piece = &g_array_index(shelf->pieces, struct piece, number);
    if (piece->bytes) {
        *bytes = g_bytes_ref(piece->bytes);
        return NULL;
    }
    g_autofree char *data = g_malloc(piece->size);
    TRY(error_wrap(io_read_at(shelf->fd, data, piece->size, piece->offset),
                   "a scratch file in the state directory"));
    *bytes = g_bytes_new_take(g_steal_pointer(&data), piece->size);
    return NULL;
}
