#include "content/blocks.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/scope.h"

/* Reading this far shows that a file is large and read in order. */
#define FIRST_TRANSIENT 32
/* The kernel's read-ahead may ask for neighbouring blocks out of order. */
#define DISORDER 2
#define READER_PATIENCE (500 * MILLISECOND)

enum block_state {
    BLOCK_ABSENT,
    BLOCK_UNCHECKED, /* left on the disk by a writer or an earlier mount */
    BLOCK_COMING,    /* being fetched or checked */
    BLOCK_FRESH,     /* checked, and not read yet */
    BLOCK_USED,
};

struct block {
    uint8_t state;
    uint16_t readers;
    uint32_t reached; /* belongs to the download that has claimed it */
    char *transient;
};

struct blocks {
    int64_t size;
    atomic_llong progress; /* the steady time at which bytes last arrived */
    atomic_uint facts;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    GBytes *sums;
    struct hasher *hasher; /* while there are no sums */
    bool hashing;
    int64_t hashed;
    int64_t last_read, window;
    int64_t open_end;      /* how far the open-ended download has claimed, or 0 */
    struct error *failure; /* of the latest download that failed */
    unsigned failures;
    int64_t given_up_until;
    int64_t transient_count, first_transient, end_transient;
    int64_t passed; /* a block before this one is cached if it is fetched again */
    struct block at[];
};

struct blocks *blocks_new(int64_t size, GBytes *sums, int fd)
{
    struct blocks *blocks = g_malloc0(sizeof *blocks + block_count(size) * sizeof(struct block));
    *blocks = (struct blocks){.size = size,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER,
                              .sums = sums ? g_bytes_ref(sums) : NULL,
                              .hasher = sums ? NULL : hasher_new(true),
                              .last_read = -1};
    for (off_t at = 0; sums && fd >= 0 && (at = lseek(fd, at, SEEK_DATA)) >= 0 && at < size;
         at = (at / BLOCK_SIZE + 1) * BLOCK_SIZE)
        blocks->at[at / BLOCK_SIZE].state = BLOCK_UNCHECKED;
    return blocks;
}

void blocks_free(struct blocks *blocks)
{
    if (!blocks)
        return;
    blocks_drop_transient(blocks);
    g_bytes_unref(blocks->sums);
    hasher_free(blocks->hasher);
    error_free(blocks->failure);
    g_free(blocks);
}

int64_t blocks_size(const struct blocks *blocks)
{
    return blocks->size;
}

GBytes *blocks_sums(struct blocks *blocks)
{
    LOCKED(&blocks->lock);
    return blocks->sums ? g_bytes_ref(blocks->sums) : NULL;
}

bool blocks_learn(struct blocks *blocks, enum blocks_fact fact)
{
    return atomic_fetch_or(&blocks->facts, fact) & fact;
}

bool blocks_know(const struct blocks *blocks, enum blocks_fact fact)
{
    return blocks->facts & fact;
}

static void free_transient(struct blocks *blocks, struct block *block)
{
    if (!block->transient)
        return;
    g_clear_pointer(&block->transient, g_free);
    block->state = BLOCK_ABSENT;
    blocks->transient_count--;
}

void blocks_drop_transient(struct blocks *blocks)
{
    LOCKED(&blocks->lock);
    for (int64_t index = blocks->first_transient; index < blocks->end_transient; index++)
        free_transient(blocks, &blocks->at[index]);
    blocks->first_transient = blocks->end_transient = 0;
}

/* Unless the file is read in order, another reader may be about to need it. */
static bool is_left_behind(const struct blocks *blocks, const struct block *block)
{
    return !block->readers &&
           (!block->transient || block->state == BLOCK_USED || blocks->window == MOST_READ_AHEAD);
}

/* Hashing that is not running waits for a block that nobody has asked for, and holds nothing up. */
static void free_passed(struct blocks *blocks)
{
    int64_t end = MIN(blocks->end_transient, blocks->last_read - DISORDER - 1);
    if (blocks->hashing)
        end = MIN(end, blocks->hashed);
    while (blocks->first_transient < end &&
           is_left_behind(blocks, &blocks->at[blocks->first_transient])) {
        free_transient(blocks, &blocks->at[blocks->first_transient++]);
        blocks->passed = MAX(blocks->passed, blocks->first_transient);
    }
}

int64_t blocks_count_transient(struct blocks *blocks)
{
    LOCKED(&blocks->lock);
    return blocks->transient_count;
}

bool blocks_is_awaited(struct blocks *blocks, int64_t index)
{
    LOCKED(&blocks->lock);
    return blocks->at[index].readers > 0;
}

bool blocks_may_be_transient(struct blocks *blocks, int64_t index)
{
    LOCKED(&blocks->lock);
    return index >= MAX(FIRST_TRANSIENT, blocks->passed) && blocks->window == MOST_READ_AHEAD &&
           !blocks_know(blocks, FACT_SOON_GONE);
}

int64_t blocks_begin_read(struct blocks *blocks, int64_t index, int64_t most)
{
    LOCKED(&blocks->lock);
    blocks->at[index].readers++;
    int64_t step = index - blocks->last_read;
    if (step <= 0 && step >= -DISORDER)
        return 0;
    bool forward = step > 0 && step <= DISORDER && index > 0;
    blocks->window = forward ? MIN(MAX(4 * blocks->window, 4), most) : 0;
    blocks->last_read = index;
    if (blocks->open_end)
        pthread_cond_broadcast(&blocks->changed);
    return blocks->open_end >= index && blocks->open_end <= index + most + 1 ? 0 : blocks->window;
}

static void check_block(struct blocks *blocks, int fd, int64_t index)
{
    size_t length = block_length(blocks->size, index);
    blocks->at[index].state = BLOCK_COMING;
    pthread_mutex_unlock(&blocks->lock);
    g_autofree char *data = g_malloc(length);
    AUTO_ERROR *error = io_read_at(fd, data, length, index * BLOCK_SIZE);
    bool good = !error && block_matches(blocks->sums, index, data, length);
    pthread_mutex_lock(&blocks->lock);
    blocks->at[index].state = good ? BLOCK_FRESH : BLOCK_ABSENT;
    pthread_cond_broadcast(&blocks->changed);
}

/* The kernel repeats a failed read at once; that must not double the wait. */
static struct error *give_up(struct blocks *blocks, struct error *error)
{
    if (!error_is(error, ERROR_TIMED_OUT))
        return error;
    blocks->given_up_until = clock_steady() + SECOND;
    return blocks->failure ? error_wrap(error, "%s", blocks->failure->message) : error;
}

/* Decides on a download that failed while this reader waited. */
static struct error *after_failure(struct blocks *blocks, struct block_wait *wait)
{
    if (!error_is(blocks->failure, ERROR_RETRYABLE) ||
        error_is(blocks->failure, ERROR_LOGIN_REFUSED))
        return error_copy(blocks->failure);
    pthread_mutex_unlock(&blocks->lock);
    struct error *error = patience_back_off(&wait->patience, wait->attempts - 1);
    pthread_mutex_lock(&blocks->lock);
    wait->failures = blocks->failures;
    return error ? give_up(blocks, error) : NULL;
}

struct error *blocks_await(struct blocks *blocks, int fd, int64_t index, struct block_wait *wait)
{
    const struct block *block = &blocks->at[index];
    LOCKED(&blocks->lock);
    for (wait->absent = false; block->state < BLOCK_FRESH && !wait->absent;) {
        wait->patience.progress = MAX(wait->patience.progress, blocks->progress);
        if (block->state == BLOCK_UNCHECKED) {
            check_block(blocks, fd, index);
        } else if (clock_steady() < blocks->given_up_until) {
            return error_new(ERROR_TIMED_OUT, "the store does not answer");
        } else if (block->state == BLOCK_COMING) {
            clock_wait(&blocks->changed, &blocks->lock, patience_next_check());
            struct error *error =
                block->state == BLOCK_COMING ? patience_check(&wait->patience) : NULL;
            if (error)
                return give_up(blocks, error);
        } else if (wait->attempts > 0 && blocks->failures != wait->failures) {
            TRY(after_failure(blocks, wait));
        } else {
            *wait = (struct block_wait){wait->patience, blocks->failures, wait->attempts + 1, true};
        }
    }
    return NULL;
}

struct error *blocks_read(struct blocks *blocks, int fd, void *buffer, size_t size, int64_t offset)
{
    struct block *block = &blocks->at[offset / BLOCK_SIZE];
    pthread_mutex_lock(&blocks->lock);
    g_assert(block->readers > 0 && block->state >= BLOCK_FRESH);
    if ((offset + size) % BLOCK_SIZE == 0 || offset + (int64_t)size == blocks->size)
        block->state = BLOCK_USED;
    const char *transient = block->transient;
    pthread_mutex_unlock(&blocks->lock);
    if (!transient)
        return io_read_at(fd, buffer, size, offset);
    memcpy(buffer, transient + offset % BLOCK_SIZE, size);
    return NULL;
}

void blocks_end_read(struct blocks *blocks, int64_t index)
{
    LOCKED(&blocks->lock);
    blocks->at[index].readers--;
    free_passed(blocks);
}

bool blocks_is_absent(struct blocks *blocks, int64_t index)
{
    LOCKED(&blocks->lock);
    return blocks->at[index].state == BLOCK_ABSENT;
}

bool blocks_claim(struct blocks *blocks, struct claim *claim)
{
    int64_t count = block_count(blocks->size), limit = MIN(claim->end, count);
    claim->last_end = MIN(claim->last_end, count);
    LOCKED(&blocks->lock);
    if (claim->last_end && blocks->open_end)
        return false;
    for (claim->end = claim->next;
         claim->end < limit && blocks->at[claim->end].state == BLOCK_ABSENT;)
        blocks->at[claim->end++].state = BLOCK_COMING;
    if (claim->last_end && claim->end > claim->next)
        blocks->open_end = claim->end;
    return claim->end > claim->next;
}

void blocks_extend_claim(struct blocks *blocks, struct claim *claim)
{
    int64_t deadline = clock_steady() + READER_PATIENCE;
    LOCKED(&blocks->lock);
    while (claim->end < claim->last_end && blocks->at[claim->end].state == BLOCK_ABSENT &&
           blocks->last_read <= claim->end) {
        if (claim->end <= blocks->last_read + blocks->window)
            blocks->at[claim->end++].state = BLOCK_COMING;
        else if (claim->next < claim->end || !clock_wait(&blocks->changed, &blocks->lock, deadline))
            break;
        blocks->open_end = claim->end;
    }
}

void blocks_end_claim(struct blocks *blocks, const struct claim *claim, struct error *error)
{
    LOCKED(&blocks->lock);
    for (int64_t index = claim->next; index < claim->end; index++)
        blocks->at[index].state = BLOCK_ABSENT;
    if (claim->last_end)
        blocks->open_end = 0;
    if (error) {
        error_free(blocks->failure);
        blocks->failure = error;
        blocks->failures++;
    }
    pthread_cond_broadcast(&blocks->changed);
}

void blocks_note_progress(struct blocks *blocks)
{
    blocks->progress = clock_steady();
}

void blocks_note_reached(struct blocks *blocks, int64_t index, size_t bytes)
{
    if (bytes <= blocks->at[index].reached)
        return;
    blocks->at[index].reached = bytes;
    blocks_note_progress(blocks);
}

void blocks_add(struct blocks *blocks, int64_t index, char *transient)
{
    LOCKED(&blocks->lock);
    g_assert(blocks->at[index].state == BLOCK_COMING);
    blocks->at[index] = (struct block){BLOCK_FRESH, blocks->at[index].readers, 0, transient};
    if (transient) {
        blocks->first_transient =
            blocks->end_transient ? MIN(blocks->first_transient, index) : index;
        blocks->end_transient = MAX(blocks->end_transient, index + 1);
        blocks->transient_count++;
    }
    pthread_cond_broadcast(&blocks->changed);
}

static bool hash_next(struct blocks *blocks, int fd)
{
    int64_t index = blocks->hashed;
    if (index == block_count(blocks->size) || blocks->at[index].state < BLOCK_FRESH)
        return false;
    size_t length = block_length(blocks->size, index);
    const char *transient = blocks->at[index].transient;
    blocks->at[index].readers++;
    pthread_mutex_unlock(&blocks->lock);
    g_autofree char *data = transient ? NULL : g_malloc(length);
    AUTO_ERROR *error = transient ? NULL : io_read_at(fd, data, length, index * BLOCK_SIZE);
    if (!error)
        hasher_add(blocks->hasher, transient ?: data, length);
    pthread_mutex_lock(&blocks->lock);
    blocks->at[index].readers--;
    blocks->hashed += !error;
    return !error;
}

struct hasher *blocks_hash(struct blocks *blocks, int fd)
{
    LOCKED(&blocks->lock);
    if (!blocks->hasher || blocks->hashing)
        return NULL;
    blocks->hashing = true;
    while (hash_next(blocks, fd))
        free_passed(blocks);
    blocks->hashing = false;
    if (blocks->hashed < block_count(blocks->size))
        return NULL;
    blocks->sums = hasher_sums(blocks->hasher);
    return g_steal_pointer(&blocks->hasher);
}

static bool is_spare(const struct block *block, bool greedy)
{
    return !block->readers && (block->state == BLOCK_USED || block->state == BLOCK_UNCHECKED ||
                               (block->state == BLOCK_FRESH && greedy));
}

bool blocks_evict_transient(struct blocks *blocks, bool greedy)
{
    LOCKED(&blocks->lock);
    for (int64_t i = blocks->first_transient; i < blocks->end_transient; i++) {
        if (blocks->at[i].transient && is_spare(&blocks->at[i], greedy)) {
            free_transient(blocks, &blocks->at[i]);
            return true;
        }
    }
    return false;
}

int64_t blocks_evict(struct blocks *blocks, int fd, int64_t wanted, bool greedy)
{
    int64_t freed = 0;
    LOCKED(&blocks->lock);
    for (int64_t i = 0; i < block_count(blocks->size) && freed < wanted; i++) {
        struct block *block = &blocks->at[i];
        if (!is_spare(block, greedy) || block->transient ||
            fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, i * BLOCK_SIZE, BLOCK_SIZE))
            continue;
        block->state = BLOCK_ABSENT;
        freed += (int64_t)block_length(blocks->size, i);
    }
    return freed;
}
