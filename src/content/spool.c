#include "content/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/log.h"
#include "base/scope.h"

#define MOST_SLOTS 8

struct slot {
    struct file_name name;
    int fd;    /* -1 while it has no file */
    bool lent; /* under the spool's lock */
};

/* Lies at SMALL_SIZE in a slot. */
struct trailer {
    int64_t id, size;
};

struct spool_file {
    struct spool *spool;
    int64_t id;
    int fd;                    /* open while it has users */
    struct slot *_Atomic slot; /* if its file is a borrowed one */
    int64_t slot_end;
    atomic_int lost;  /* the errno of its first flush that failed */
    atomic_bool gone; /* from the spool */

    /* Under the spool's lock. */
    unsigned users;
    bool held_open; /* which counts as a user */
    int64_t bytes;
};

struct spool {
    struct folder folder;
    struct room *room;
    struct slot slots[MOST_SLOTS];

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
    struct spool *spool = *result =
        NEW(struct spool, .room = room, .lock = PTHREAD_MUTEX_INITIALIZER,
            .flushed = PTHREAD_COND_INITIALIZER,
            .files = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, file_free));
    for (int i = 0; i < MOST_SLOTS; i++) {
        spool->slots[i].fd = -1;
        snprintf(spool->slots[i].name.text, sizeof(struct file_name), "slot-%d", i);
    }
    return folder_open(state, "spool", &spool->folder);
}

void spool_close(struct spool *spool)
{
    g_hash_table_unref(spool->files);
    for (int i = 0; i < MOST_SLOTS; i++)
        scope_close(&spool->slots[i].fd);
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

int64_t spool_remove(struct spool *spool, int64_t id, const struct folder *target)
{
    struct spool_file *file = NULL, was = {0};
    pthread_mutex_lock(&spool->lock);
    if (g_hash_table_steal_extended(spool->files, &id, NULL, (void **)&file)) {
        was = (struct spool_file){.slot = file->slot, .bytes = file->bytes};
        file->gone = true;
        if (file->users == 0)
            file->fd = -1;
        file->users += !file->held_open; /* for the release below, which may free it */
        file->held_open = false;
    }
    pthread_mutex_unlock(&spool->lock);
    if (!file)
        return -1;
    spool_release(file);
    struct file_name name = file_name(id);
    bool moved = target && !renameat(spool->folder.fd, name.text, target->fd, name.text);
    if (!was.slot && !moved)
        unlinkat(spool->folder.fd, name.text, 0);
    room_count(spool->room, ROOM_SPOOL, -was.bytes);
    return moved ? was.bytes : -1;
}

static struct slot *borrow_slot(struct spool *spool)
{
    LOCKED(&spool->lock);
    for (struct slot *slot = spool->slots; slot < spool->slots + MOST_SLOTS; slot++) {
        if (!slot->lent && slot->fd < 0)
            slot->fd = openat(spool->folder.fd, slot->name.text,
                              O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        if (!slot->lent && slot->fd >= 0) {
            slot->lent = true;
            return slot;
        }
    }
    return NULL;
}

struct error *spool_create(struct spool *spool, int64_t id, bool small, struct spool_file **result)
{
    struct slot *slot = small ? borrow_slot(spool) : NULL;
    struct spool_file file = {.id = id, .fd = slot ? slot->fd : -1, .slot = slot, .users = 1};
    if (!slot)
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
        file->slot->lent = false;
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

/* The rename is all that counts: a file that is not cut has too many bytes, but loses none. */
static struct error *name_slot(const struct spool *spool, const struct slot *slot, int fd,
                               struct trailer trailer)
{
    if (renameat(spool->folder.fd, slot->name.text, spool->folder.fd, file_name(trailer.id).text))
        return error_system(errno, "%s/%s", spool->folder.path, slot->name.text);
    if (ftruncate(fd, trailer.size))
        log_error(LOG_WARNING, error_system(errno, "cut %s", slot->name.text));
    return NULL;
}

struct error *spool_leave_slot(struct spool_file *file)
{
    struct slot *slot = file->slot;
    if (!slot)
        return NULL;
    TRY(name_slot(file->spool, slot, file->fd, (struct trailer){file->id, file->slot_end}));
    LOCKED(&file->spool->lock);
    *slot = (struct slot){.name = slot->name, .fd = -1};
    file->slot = NULL;
    return NULL;
}

struct error *spool_recover_slots(struct spool *spool, GHashTable *interrupted)
{
    for (struct slot *slot = spool->slots; slot < spool->slots + MOST_SLOTS; slot++) {
        struct trailer trailer;
        AUTO_CLOSE int fd = openat(spool->folder.fd, slot->name.text, O_RDWR | O_CLOEXEC);
        if (pread(fd, &trailer, sizeof trailer, SMALL_SIZE) == sizeof trailer &&
            trailer.size >= 0 && trailer.size <= SMALL_SIZE && trailer.id > 0 &&
            (!interrupted || g_hash_table_contains(interrupted, &trailer.id)) &&
            faccessat(spool->folder.fd, file_name(trailer.id).text, F_OK, 0) != 0)
            TRY(name_slot(spool, slot, fd, trailer));
        else
            unlinkat(spool->folder.fd, slot->name.text, 0);
    }
    return NULL;
}

struct error *spool_write(struct spool_file *file, const void *data, size_t size, int64_t offset)
{
    struct trailer trailer = {file->id, offset + (int64_t)size};
    if (offset > file->slot_end || trailer.size > SMALL_SIZE)
        TRY(spool_leave_slot(file));
    struct error *error = io_write_at(file->fd, data, size, offset);
    if (!error && file->slot && trailer.size > file->slot_end) {
        error = io_write_at(file->fd, &trailer, sizeof trailer, SMALL_SIZE);
        file->slot_end = error ? file->slot_end : trailer.size;
    }
    if (error_is(error, ERROR_IO)) /* or each later draft would get the same bad block */
        log_error(LOG_WARNING, spool_leave_slot(file));
    return with_name(error, file);
}

struct error *spool_allocate(struct spool_file *file, int64_t offset, int64_t size)
{
    bool is_full = fallocate(file->fd, FALLOC_FL_KEEP_SIZE, offset, size) &&
                   (errno == ENOSPC || errno == EDQUOT);
    return is_full ? with_name(error_system(errno, "write"), file) : NULL;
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
    if (file->gone)
        return error_new(ERROR_PERMANENT, "its bytes have been set aside");
    if (!file->lost)
        return NULL;
    return with_name(error_new(file->lost == ENOSPC ? ERROR_SPOOL_FULL : ERROR_PERMANENT,
                               "the disk has lost a write (%s): write the file again",
                               g_strerror(file->lost)),
                     file);
}
