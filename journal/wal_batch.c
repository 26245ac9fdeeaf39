/* A layer over SQLite's files that writes a transaction's frames to the log in two system calls,
 * where SQLite makes two for each page. A frame that commits is never held back, so the log is
 * complete whenever SQLite believes it to be. */
#include <string.h>

#include "journal/db.h"

#define FRAME_HEADER 24
/* SQLite's own layer takes less than 128 KiB at once. */
#define BATCH_SIZE (96 * 1024)

/* Lies behind the file's own struct. */
struct batch {
    sqlite3_io_methods methods;
    const sqlite3_io_methods *real;
    char *data;
    int64_t start;
    int size;
};

static sqlite3_vfs *real_vfs, batching_vfs;

static struct batch *batch_of(sqlite3_file *file)
{
    return (struct batch *)((char *)file + batching_vfs.szOsFile) - 1;
}

static int flush(sqlite3_file *file)
{
    struct batch *batch = batch_of(file);
    int size = batch->size;
    batch->size = 0;
    return size ? batch->real->xWrite(file, batch->data, size, batch->start) : SQLITE_OK;
}

static int batch_write(sqlite3_file *file, const void *data, int size, sqlite3_int64 offset)
{
    struct batch *batch = batch_of(file);
    if (offset != batch->start + batch->size || batch->size + size > BATCH_SIZE) {
        int code = flush(file);
        if (code)
            return code;
    }
    if (!batch->size && size != FRAME_HEADER)
        return batch->real->xWrite(file, data, size, offset);
    batch->start = offset - batch->size;
    memcpy(batch->data + batch->size, data, size);
    batch->size += size;
    /* Only a commit's header has the database's size. */
    bool commits = size == FRAME_HEADER && memcmp((const char *)data + 4, "\0\0\0", 4) != 0;
    return commits ? flush(file) : SQLITE_OK;
}

static int batch_read(sqlite3_file *file, void *data, int size, sqlite3_int64 offset)
{
    return flush(file) ?: batch_of(file)->real->xRead(file, data, size, offset);
}

static int batch_truncate(sqlite3_file *file, sqlite3_int64 size)
{
    return flush(file) ?: batch_of(file)->real->xTruncate(file, size);
}

static int batch_sync(sqlite3_file *file, int flags)
{
    return flush(file) ?: batch_of(file)->real->xSync(file, flags);
}

static int batch_file_size(sqlite3_file *file, sqlite3_int64 *size)
{
    return flush(file) ?: batch_of(file)->real->xFileSize(file, size);
}

/* What is still held belongs to a transaction that was rolled back. */
static int batch_close(sqlite3_file *file)
{
    g_free(batch_of(file)->data);
    return batch_of(file)->real->xClose(file);
}

static int batch_open(G_GNUC_UNUSED sqlite3_vfs *vfs, const char *name, sqlite3_file *file,
                      int flags, int *granted)
{
    int code = real_vfs->xOpen(real_vfs, name, file, flags, granted);
    if (code || !(flags & SQLITE_OPEN_WAL))
        return code;
    struct batch *batch = batch_of(file);
    *batch = (struct batch){*file->pMethods, file->pMethods, g_malloc(BATCH_SIZE), 0, 0};
    batch->methods.xWrite = batch_write;
    batch->methods.xRead = batch_read;
    batch->methods.xTruncate = batch_truncate;
    batch->methods.xSync = batch_sync;
    batch->methods.xFileSize = batch_file_size;
    batch->methods.xClose = batch_close;
    file->pMethods = &batch->methods;
    return SQLITE_OK;
}

void wal_batch_register(void)
{
    real_vfs = sqlite3_vfs_find(NULL);
    batching_vfs = *real_vfs;
    batching_vfs.zName = WAL_BATCH_VFS;
    batching_vfs.szOsFile = (real_vfs->szOsFile + 7) / 8 * 8 + (int)sizeof(struct batch);
    batching_vfs.xOpen = batch_open;
    sqlite3_vfs_register(&batching_vfs, 0);
}
