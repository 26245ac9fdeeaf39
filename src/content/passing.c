/* Lets a large file that is read in order for the first time pass through memory. Writing it to the
 * cache would cost more than downloading it, and push out all else; the kernel keeps its pages
 * anyway. What is fetched a second time is cached like any other block. */
#include "base/clock.h"
#include "content/internal.h"

/* Reading this far shows that a file is large and read in order. */
#define FIRST_PASSING 32
#define MOST_IN_MEMORY 96
/* The kernel's read-ahead may ask for neighbouring blocks out of order. */
#define KEPT_BEHIND 3
#define ABANDONED_AFTER (2 * SECOND)

static void free_block(struct content *content, struct block *block)
{
    if (!block->data)
        return;
    g_clear_pointer(&block->data, g_free);
    block->state = BLOCK_ABSENT;
    content->passing_blocks--;
}

void passing_end(struct content *content, struct blob *blob)
{
    struct cached *cached = blob->cached;
    if (!cached || !cached->end_passing)
        return;
    for (int64_t index = cached->first_passing; index < cached->end_passing; index++)
        free_block(content, &cached->blocks[index]);
    cached->first_passing = cached->end_passing = 0;
    g_queue_remove(&content->passing, blob);
}

static void end_abandoned(struct content *content)
{
    for (GList *link = content->passing.head; link;) {
        struct blob *blob = link->data;
        link = link->next;
        if (blob->users == 0 && clock_steady() - blob->last_used > ABANDONED_AFTER)
            passing_end(content, blob);
    }
}

bool passing_take(struct content *content, struct blob *blob, int64_t index, char *data)
{
    struct cached *cached = blob->cached;
    if (index < MAX(FIRST_PASSING, cached->passed) || cached->window < PASSING_WINDOW)
        return false;
    end_abandoned(content);
    if (content->passing_blocks >= MOST_IN_MEMORY)
        return false;
    if (!cached->end_passing)
        g_queue_push_tail(&content->passing, blob);
    cached->first_passing = cached->end_passing ? MIN(cached->first_passing, index) : index;
    cached->end_passing = MAX(cached->end_passing, index + 1);
    cached->blocks[index].data = data;
    content->passing_blocks++;
    return true;
}

/* Hashing that is not running waits for a block that nobody has asked for. */
void passing_advance(struct content *content, struct blob *blob)
{
    struct cached *cached = blob->cached;
    int64_t end = MIN(cached->end_passing, cached->last_block - KEPT_BEHIND);
    if (cached->hashing)
        end = MIN(end, cached->hashed);
    for (; cached->first_passing < end && !cached->blocks[cached->first_passing].readers;
         cached->first_passing++) {
        free_block(content, &cached->blocks[cached->first_passing]);
        cached->passed = MAX(cached->passed, cached->first_passing + 1);
    }
}
