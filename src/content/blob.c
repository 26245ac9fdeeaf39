/* The files of the spool directory, and how much room each takes. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/scope.h"
#include "content/internal.h"

/* Each cached file takes memory, and time at start-up. */
#define MOST_CACHED 50000

struct blob_name blob_name(int64_t id)
{
    struct blob_name name;
    snprintf(name.text, sizeof name.text, "%" PRId64, id);
    return name;
}

static GQueue *queue_of(struct content *content, const struct blob *blob)
{
    return blob->clean ? &content->clean : &content->unclean;
}

struct blob *blob_find(struct content *content, int64_t id)
{
    return g_hash_table_lookup(content->blobs, &id);
}

static void forget_oldest(struct content *content)
{
    for (GList *link = content->clean.head; link && content->clean.length >= MOST_CACHED;) {
        struct blob *blob = link->data;
        link = link->next;
        if (blob->users == 0)
            blob_drop(content, blob);
    }
}

struct blob *blob_add(struct content *content, int64_t id, bool clean, int64_t bytes)
{
    forget_oldest(content);
    struct blob *blob = g_new(struct blob, 1);
    *blob = (struct blob){.id = id, .fd = -1, .clean = clean, .link.data = blob};
    g_hash_table_insert(content->blobs, &blob->id, blob);
    g_queue_push_tail_link(queue_of(content, blob), &blob->link);
    blob_count(content, blob, bytes);
    return blob;
}

void blob_count(struct content *content, struct blob *blob, int64_t bytes)
{
    if (blob->dropped)
        return;
    bytes = MAX(bytes, -blob->bytes);
    blob->bytes += bytes;
    *(blob->clean ? &content->clean_bytes : &content->unclean_bytes) += bytes;
}

struct error *blob_use(struct content *content, struct blob *blob, bool create)
{
    if (blob->users == 0) {
        struct blob_name name = blob_name(blob->id);
        blob->fd =
            openat(content->spool_fd, name.text, O_RDWR | O_CLOEXEC | (create ? O_CREAT : 0), 0600);
        if (blob->fd < 0) {
            struct error *error =
                error_system(errno, "%s/spool/%s", journal_directory(content->journal), name.text);
            if (error_is(error, ERROR_ABSENT))
                error_recode(error, ERROR_DAMAGED);
            return error;
        }
    }
    blob->users++;
    blob->last_used = clock_steady();
    g_queue_unlink(queue_of(content, blob), &blob->link);
    g_queue_push_tail_link(queue_of(content, blob), &blob->link);
    return NULL;
}

static void blob_free(struct content *content, struct blob *blob)
{
    passing_end(content, blob);
    cached_free(blob->cached);
    g_free(blob);
}

void blob_release(struct content *content, struct blob *blob)
{
    if (--blob->users > 0)
        return;
    if (blob->slot)
        slot_take_back(content, blob);
    scope_close(&blob->fd);
    blob->fd = -1;
    if (blob->dropped)
        blob_free(content, blob);
}

void blob_make_clean(struct content *content, struct blob *blob)
{
    int64_t bytes = blob->bytes;
    stream_abandon(content, blob);
    blob_count(content, blob, -bytes);
    g_queue_unlink(queue_of(content, blob), &blob->link);
    blob->clean = true;
    g_queue_push_tail_link(queue_of(content, blob), &blob->link);
    blob_count(content, blob, bytes);
}

void blob_drop(struct content *content, struct blob *blob)
{
    if (!blob || blob->dropped)
        return;
    stream_abandon(content, blob);
    if (!blob->slot)
        unlinkat(content->spool_fd, blob_name(blob->id).text, 0);
    blob_count(content, blob, -blob->bytes);
    g_queue_unlink(queue_of(content, blob), &blob->link);
    g_hash_table_remove(content->blobs, &blob->id);
    blob->dropped = true;
    if (blob->users == 0)
        blob_free(content, blob);
}
