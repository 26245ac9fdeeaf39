#include "content/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "base/scope.h"
#include "content/slots.h"

struct spool_file {
    struct spool *spool;
    int64_t id;
    int fd;                    /* open while it has users */
    struct slot *_Atomic slot; /* if its file is a borrowed one */
    atomic_int lost;           /* the errno of its first flush that failed */
    atomic_bool gone;          /* from the spool */

    /* Under the spool's lock. */
    unsigned users;
    bool held_open; /* which counts as a user */
    int64_t bytes;
};

struct spool {
    struct folder folder;
    struct room *room;
    struct slots *slots;

    pthread_mutex_t lock;
    GHashTable *files;
    bool flushing; /* the directory */
    pthread_cond_t flushed;
};

static void file_free(void *file)
{
    if (((struct spool_file *)file)->held_open)
        close(((struct spool_file *)file)->fd);
    g_free(file);
}

struct error *spool_open(const char *state, struct room *room, struct spool **result)
{
    struct spool *spool = *result = g_new(struct spool, 1);
    *spool =
        (struct spool){.room = room,
                       .slots = slots_new(&spool->folder),
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .files = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, file_free),
                       .flushed = PTHREAD_COND_INITIALIZER};
    return folder_open(state, "spool", &spool->folder);
}

void spool_close(struct spool *spool)
{
    g_hash_table_unref(spool->files);
    slots_free(spool->slots);
    folder_close(&spool->folder);
    g_free(spool);
}

const struct folder *spool_folder(const struct spool *spool)
{
    return &spool->folder;
}

static struct spool_file *insert(struct spool *spool, const struct spool_file *model)
{
    struct spool_file *file = g_memdup2(model, sizeof *model);
    file->spool = spool;
    LOCKED(&spool->lock);
    g_hash_table_insert(spool->files, &file->id, file);
    return file;
}

void spool_add(struct spool *spool, const struct folder_entry *entry)
{
    insert(spool, &(struct spool_file){.id = entry->id, .bytes = entry->bytes});
    room_count(spool->room, ROOM_SPOOL, entry->bytes);
}

bool spool_has(struct spool *spool, int64_t id)
{
    LOCKED(&spool->lock);
    return g_hash_table_contains(spool->files, &id);
}

GArray *spool_ids(struct spool *spool)
{
    GArray *ids = g_array_new(FALSE, FALSE, sizeof(int64_t));
    GHashTableIter iterator;
    LOCKED(&spool->lock);
    g_hash_table_iter_init(&iterator, spool->files);
    for (void *id; g_hash_table_iter_next(&iterator, &id, NULL);)
        g_array_append_vals(ids, id, 1);
    return ids;
}

static int64_t remove_file(struct spool *spool, int64_t id, const struct folder *target)
{
    pthread_mutex_lock(&spool->lock);
    struct spool_file *file = g_hash_table_lookup(spool->files, &id);
    int64_t bytes = file ? file->bytes : -1;
    bool has_name = file && !file->slot;
    if (file) {
        g_hash_table_steal(spool->files, &id);
        file->gone = true;
    }
    bool held_open = file && file->held_open;
    if (held_open)
        file->held_open = false;
    else if (file && file->users == 0)
        g_free(file);
    pthread_mutex_unlock(&spool->lock);
    if (held_open)
        spool_release(file);
    struct file_name name = file_name(id);
    bool moved =
        has_name && target && !renameat(spool->folder.fd, name.text, target->fd, name.text);
    if (has_name && !moved)
        unlinkat(spool->folder.fd, name.text, 0);
    if (bytes > 0)
        room_count(spool->room, ROOM_SPOOL, -bytes);
    return moved ? bytes : -1;
}

void spool_delete(struct spool *spool, int64_t id)
{
    remove_file(spool, id, NULL);
}

int64_t spool_move_out(struct spool *spool, int64_t id, const struct folder *target)
{
    return remove_file(spool, id, target);
}

struct error *spool_create(struct spool *spool, int64_t id, bool small, struct spool_file **result)
{
    struct spool_file file = {.id = id, .users = 1};
    file.slot = small ? slot_borrow(spool->slots, id, &file.fd) : NULL;
    if (!file.slot)
        TRY(folder_open_file(&spool->folder, id, true, &file.fd));
    *result = insert(spool, &file);
    return NULL;
}

struct error *spool_use(struct spool *spool, int64_t id, struct spool_file **result)
{
    LOCKED(&spool->lock);
    struct spool_file *file = g_hash_table_lookup(spool->files, &id);
    if (file && file->users == 0)
        TRY(folder_open_file(&spool->folder, id, false, &file->fd));
    if (file)
        file->users++;
    *result = file;
    return NULL;
}

void spool_release(struct spool_file *file)
{
    AUTO_CLOSE int fd = -1; /* after the lock: closing a large file that was deleted takes long */
    LOCKED(&file->spool->lock);
    if (--file->users > 0)
        return;
    if (!file->slot)
        fd = file->fd;
    else if (file->gone) /* else it could not leave, and the next start finds its bytes there */
        slot_return(atomic_exchange(&file->slot, NULL));
    if (file->gone)
        g_free(file);
}

static struct error *with_name(struct error *error, const struct spool_file *file)
{
    return error ? error_wrap(error, "%s/%s", file->spool->folder.path, file_name(file->id).text)
                 : NULL;
}

struct error *spool_read(struct spool_file *file, void *buffer, size_t size, int64_t offset)
{
    struct error *error = with_name(io_read_at(file->fd, buffer, size, offset), file);
    if (!file->gone)
        return error;
    return error_first(error_new(ERROR_VERSION_GONE, "the content has been replaced"), error);
}

struct error *spool_leave_slot(struct spool_file *file)
{
    if (!file->slot)
        return NULL;
    TRY(slot_hand_over_file(file->slot));
    file->slot = NULL;
    return NULL;
}

struct error *spool_write(struct spool_file *file, const void *data, size_t size, int64_t offset)
{
    if (file->slot && !slot_fits(file->slot, offset, (int64_t)size))
        TRY(spool_leave_slot(file));
    struct error *error = io_write_at(file->fd, data, size, offset);
    if (!error && file->slot)
        error = slot_note_end(file->slot, offset + (int64_t)size);
    if (error_is(error, ERROR_IO)) /* or each later draft would get the same bad block */
        log_error(LOG_WARNING, spool_leave_slot(file));
    return with_name(error, file);
}

void spool_punch(struct spool_file *file, int64_t offset, int64_t size)
{
    if (file->slot) /* whose trailer must stay */
        return;
    if (offset + size < lseek(file->fd, 0, SEEK_END) || ftruncate(file->fd, offset))
        fallocate(file->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
}

void spool_charge(struct spool_file *file, int64_t bytes)
{
    LOCKED(&file->spool->lock);
    file->bytes += bytes;
    if (file->gone ? bytes > 0 : bytes < 0)
        room_count(file->spool->room, ROOM_SPOOL, -ABS(bytes));
}

static void note_loss(struct spool_file *file, int errnum)
{
    atomic_compare_exchange_strong(&file->lost, &(int){0}, errnum);
}

void spool_write_behind(struct spool_file *file, int64_t offset, int64_t size)
{
    if (sync_file_range(file->fd, offset, size, SYNC_FILE_RANGE_WRITE) && errno != ENOSYS)
        note_loss(file, errno);
}

/* One thread at a time, since only one of them would hear of a failure. That failure may have lost
 * the name of any file that is being written. */
static void flush_directory(struct spool *spool)
{
    LOCKED(&spool->lock);
    while (spool->flushing)
        clock_wait(&spool->flushed, &spool->lock, NEVER);
    spool->flushing = true;
    pthread_mutex_unlock(&spool->lock);
    int errnum = fsync(spool->folder.fd) ? errno : 0;
    pthread_mutex_lock(&spool->lock);
    spool->flushing = false;
    pthread_cond_broadcast(&spool->flushed);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, spool->files);
    for (void *file; errnum && g_hash_table_iter_next(&iterator, NULL, &file);)
        if (!((struct spool_file *)file)->slot)
            note_loss(file, errnum);
}

void spool_hold_open(struct spool_file *file)
{
    LOCKED(&file->spool->lock);
    file->users += !file->held_open;
    file->held_open = true;
}

struct error *spool_flush(struct spool_file *file)
{
    TRY(spool_check(file) ?: spool_leave_slot(file));
    blocking_begins();
    if (fdatasync(file->fd))
        note_loss(file, errno);
    else
        flush_directory(file->spool);
    LOCKED(&file->spool->lock);
    file->users -= file->held_open;
    file->held_open = false;
    return spool_check(file);
}

struct error *spool_check(const struct spool_file *file)
{
    if (!file->lost)
        return NULL;
    return with_name(error_new(file->lost == ENOSPC ? ERROR_SPOOL_FULL : ERROR_PERMANENT,
                               "the disk has lost a write (%s): write the file again",
                               g_strerror(file->lost)),
                     file);
}
