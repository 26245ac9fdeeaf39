#include "content/slots.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/log.h"
#include "base/scope.h"
#include "content/content.h"

#define MOST_SLOTS 8

struct trailer {
    int64_t id, size;
};

struct slot {
    struct slots *slots;
    struct file_name name;
    int fd; /* -1 while it has no file */
    struct trailer trailer;
};

struct slots {
    const struct folder *spool;
    struct slot all[MOST_SLOTS];
    pthread_mutex_t lock;
    GQueue free;
};

static struct file_name slot_name(unsigned number)
{
    struct file_name name;
    snprintf(name.text, sizeof name.text, "slot-%u", number);
    return name;
}

struct slots *slots_new(const struct folder *spool)
{
    struct slots *slots = NEW(struct slots, .spool = spool, .lock = PTHREAD_MUTEX_INITIALIZER);
    for (unsigned number = 0; number < MOST_SLOTS; number++) {
        slots->all[number] = (struct slot){.slots = slots, .name = slot_name(number), .fd = -1};
        g_queue_push_tail(&slots->free, &slots->all[number]);
    }
    return slots;
}

void slots_free(struct slots *slots)
{
    for (unsigned number = 0; number < MOST_SLOTS; number++)
        scope_close(&slots->all[number].fd);
    g_queue_clear(&slots->free);
    g_free(slots);
}

void slot_return(struct slot *slot)
{
    LOCKED(&slot->slots->lock);
    (slot->fd < 0 ? g_queue_push_tail : g_queue_push_head)(&slot->slots->free, slot);
}

struct slot *slot_borrow(struct slots *slots, int64_t id, int *fd)
{
    pthread_mutex_lock(&slots->lock);
    struct slot *slot = g_queue_pop_head(&slots->free);
    pthread_mutex_unlock(&slots->lock);
    if (!slot)
        return NULL;
    if (slot->fd < 0)
        slot->fd =
            openat(slots->spool->fd, slot->name.text, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    slot->trailer = (struct trailer){id, 0};
    *fd = slot->fd;
    if (*fd >= 0)
        return slot;
    slot_return(slot);
    return NULL;
}

bool slot_fits(const struct slot *slot, int64_t offset, int64_t size)
{
    return offset <= slot->trailer.size && offset + size <= SMALL_SIZE;
}

struct error *slot_note_end(struct slot *slot, int64_t end)
{
    if (end <= slot->trailer.size)
        return NULL;
    TRY(io_write_at(slot->fd, &(struct trailer){slot->trailer.id, end}, sizeof slot->trailer,
                    SMALL_SIZE));
    slot->trailer.size = end;
    return NULL;
}

/* The rename is all that counts: a file that is not cut has too many bytes, but loses none. */
static int rename_and_cut(int spool_fd, int fd, const char *name, struct trailer trailer)
{
    if (renameat(spool_fd, name, spool_fd, file_name(trailer.id).text))
        return -1;
    if (ftruncate(fd, trailer.size))
        log_error(LOG_WARNING, error_system(errno, "cut %s", name));
    return 0;
}

struct error *slot_hand_over_file(struct slot *slot)
{
    const struct folder *spool = slot->slots->spool;
    if (rename_and_cut(spool->fd, slot->fd, slot->name.text, slot->trailer))
        return error_system(errno, "%s/%s", spool->path, slot->name.text);
    slot->fd = -1;
    slot_return(slot);
    return NULL;
}

void slots_recover(const struct folder *spool, GHashTable *interrupted)
{
    for (unsigned number = 0; number < MOST_SLOTS; number++) {
        struct file_name name = slot_name(number);
        struct trailer trailer;
        AUTO_CLOSE int fd = openat(spool->fd, name.text, O_RDWR | O_CLOEXEC);
        if (pread(fd, &trailer, sizeof trailer, SMALL_SIZE) == sizeof trailer &&
            trailer.size >= 0 && trailer.size <= SMALL_SIZE && trailer.id > 0 &&
            (!interrupted || g_hash_table_contains(interrupted, &trailer.id)) &&
            faccessat(spool->fd, file_name(trailer.id).text, F_OK, 0) != 0)
            rename_and_cut(spool->fd, fd, name.text, trailer);
        else
            unlinkat(spool->fd, name.text, 0);
    }
}
