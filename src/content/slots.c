/* Files that small drafts borrow, since making and deleting one costs more than all else that a
 * small file needs. A slot holds a draft's bytes from its start, without holes. A trailer says
 * whose they are and how many, so that a crash leaves them to be set aside like any others. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/scope.h"
#include "content/internal.h"

#define MOST_SLOTS 8

struct slot {
    int fd;
    struct blob_name name;
};

struct trailer {
    int64_t id, size;
};

static struct blob_name slot_name(unsigned number)
{
    struct blob_name name;
    snprintf(name.text, sizeof name.text, "slot-%u", number);
    return name;
}

/* A slot that was given away has no file until it is lent again. */
bool slot_lend(struct content *content, struct blob *blob)
{
    struct slot *slot = g_queue_pop_head(&content->free_slots);
    if (!slot && content->slot_count < MOST_SLOTS)
        slot = g_memdup2(&(struct slot){-1, slot_name(content->slot_count++)}, sizeof *slot);
    if (!slot)
        return false;
    if (slot->fd < 0)
        slot->fd = openat(content->spool_fd, slot->name.text,
                          O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (slot->fd < 0) {
        g_queue_push_tail(&content->free_slots, slot);
        return false;
    }
    blob->slot = slot;
    blob->fd = slot->fd;
    blob->users++;
    return true;
}

void slot_take_back(struct content *content, struct blob *blob)
{
    g_queue_push_head(&content->free_slots, g_steal_pointer(&blob->slot));
    blob->fd = -1;
}

struct error *slot_note_size(const struct blob *blob, int64_t size)
{
    return io_write_at(blob->fd, &(struct trailer){blob->id, size}, sizeof(struct trailer),
                       SMALL_SIZE);
}

/* Renaming comes first: a crash before the cut leaves too many bytes, but loses none. */
static int rename_and_cut(int spool_fd, int fd, const char *name, struct trailer trailer)
{
    return renameat(spool_fd, name, spool_fd, blob_name(trailer.id).text)
               ?: ftruncate(fd, trailer.size);
}

struct error *slot_give_away(struct content *content, struct blob *blob, int64_t size)
{
    LOCKED(&content->lock);
    if (rename_and_cut(content->spool_fd, blob->fd, blob->slot->name.text,
                       (struct trailer){blob->id, size}))
        return error_system(errno, "%s/spool/%s", journal_directory(content->journal),
                            blob->slot->name.text);
    blob->slot->fd = -1;
    g_queue_push_tail(&content->free_slots, g_steal_pointer(&blob->slot));
    return NULL;
}

/* One whose draft was sealed or dropped becomes a stray file, which start-up deletes. */
void slots_recover(struct content *content)
{
    for (unsigned number = 0; number < MOST_SLOTS; number++) {
        struct blob_name name = slot_name(number);
        struct trailer trailer;
        struct version version;
        AUTO_CLOSE int fd = openat(content->spool_fd, name.text, O_RDWR | O_CLOEXEC);
        if (pread(fd, &trailer, sizeof trailer, SMALL_SIZE) == sizeof trailer &&
            trailer.size >= 0 && trailer.size <= SMALL_SIZE &&
            !version_get(content->journal, trailer.id, &version) &&
            faccessat(content->spool_fd, blob_name(trailer.id).text, F_OK, 0) != 0)
            rename_and_cut(content->spool_fd, fd, name.text, trailer);
    }
}

void slots_close(struct content *content)
{
    for (struct slot *slot; (slot = g_queue_pop_head(&content->free_slots)); g_free(slot))
        scope_close(&slot->fd);
}
