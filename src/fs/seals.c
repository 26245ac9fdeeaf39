#include "fs/seals.h"

#include "base/log.h"
#include "base/scope.h"
#include "content/layout.h"
#include "fs/losses.h"
#include "fs/pending.h"

#define RETRY_PAUSE SECOND
/* New files wait once so many are still on their way to the disk. */
#define MOST_PENDING 64

enum seal_state {
    SEAL_RESERVED,
    SEAL_SUBMITTED,
    SEAL_PENDING, /* the journal has its version, whose bytes are not on the disk yet */
    SEAL_ENDED,
};

struct seal {
    enum seal_state state;
    uint64_t ticket;
    struct seal_request request;
    struct pending_seal row;
};

struct seals {
    const struct fs *fs;
    struct pool *worker;

    pthread_mutex_t lock;
    pthread_cond_t moved, retry;
    GQueue waiting, pending; /* each in order, and all that are pending come first */
    uint64_t last_ticket;
    bool in_use; /* a thread is at work on the drafts that are waiting */
    bool worker_runs, stopping;
    struct error *failure; /* of the latest attempt to get on */
    uint64_t failures;
};

static void move(struct seal *seal, enum seal_state state)
{
    static const unsigned legal[] = {
        [SEAL_RESERVED] = 1U << SEAL_SUBMITTED,
        [SEAL_SUBMITTED] = 1U << SEAL_PENDING | 1U << SEAL_ENDED,
        [SEAL_PENDING] = 1U << SEAL_ENDED,
        [SEAL_ENDED] = 0,
    };
    g_assert(legal[seal->state] & 1U << state);
    seal->state = state;
}

struct seals *seals_new(const struct fs *fs)
{
    return NEW(struct seals, .fs = fs, .worker = pool_new(1), .lock = PTHREAD_MUTEX_INITIALIZER,
               .moved = PTHREAD_COND_INITIALIZER, .retry = PTHREAD_COND_INITIALIZER);
}

/* LOCKED may hand off, and the next request could then get here first. */
struct seal *seals_reserve(struct seals *seals, int64_t ino)
{
    struct seal *seal = g_new0(struct seal, 1);
    seal->row.ino = ino;
    pthread_mutex_lock(&seals->lock);
    seal->ticket = ++seals->last_ticket;
    g_queue_push_tail(&seals->waiting, seal);
    pthread_mutex_unlock(&seals->lock);
    inodes_hold(seals->fs->inodes, ino, false);
    return seal;
}

/* Gives a `version` of 0 if nobody can ever read the draft again. */
static struct error *write_seal(const struct fs *fs, struct seal *seal, bool at_once)
{
    struct node node;
    TRY(node_load(fs->journal, seal->row.ino, &node));
    seal->row.version = 0;
    if (node.nlink == 0 && inodes_use(fs->inodes, node.ino).holders == 1)
        return NULL;
    struct version version = draft_seal(seal->request.draft);
    seal->row.version = version.id;
    seal->row.size = version.size;
    seal->row.author = seal->request.author;
    if (at_once)
        pending_apply(fs, seal->row, &node);
    else
        pending_add(fs, &seal->row);
    return NULL;
}

struct error *error_lacks_page(void)
{
    return error_new(ERROR_PERMANENT, "a mapped page could not be written: write the file again");
}

/* No later attempt can help, so the file keeps the content that it had. */
static struct error *give_up(const struct fs *fs, struct seal *seal, struct error *cause)
{
    struct draft *draft = seal->request.draft;
    journal_enter(fs->journal);
    if (draft)
        log_error(LOG_WARNING,
                  draft_set_aside(draft, seal->row.ino, "a write could not be completed", NULL));
    error_wrap(cause, "its last write was given up");
    pending_report(fs, seal->row.ino, true, cause->message);
    error_free(cause);
    TRY(journal_leave(fs->journal, NULL));
    inodes_note_loss(fs->inodes, seal->row.ino);
    if (draft)
        draft_discard(g_steal_pointer(&seal->request.draft), true);
    else /* the end of a draft sees to that */
        stale_add(tree_stale(fs->tree), seal->row.ino, NULL);
    return NULL;
}

static struct error *seal_draft(const struct fs *fs, struct seal *seal, bool is_first,
                                enum seal_state *next)
{
    struct draft *draft = seal->request.draft;
    TRY(overwrites_outlast_seal(fs->overwrites, seal->row.ino));
    struct error *error =
        draft_prepare_seal(draft, &seal->row.on_disk) ?: losses_check_file(fs, seal->row.ino);
    if (!error && seal->request.lacks_page)
        error = error_lacks_page();
    if (error)
        return error_is(error, ERROR_RETRYABLE) ? error : give_up(fs, seal, error);
    bool at_once = is_first && seal->row.on_disk;
    journal_enter_briefly(fs->journal);
    TRY(journal_leave(fs->journal, write_seal(fs, seal, at_once)));
    seal->request.draft = NULL;
    if (!seal->row.version)
        draft_discard(draft, false);
    else
        draft_finish(draft);
    if (seal->row.version && !at_once)
        *next = SEAL_PENDING;
    return NULL;
}

static struct error *revert_draft(const struct fs *fs, struct seal *seal)
{
    TRY(reverts_carry_out(fs, seal->row.ino, seal->request.draft, &seal->request.revert));
    seal->request.draft = NULL;
    reverts_end(fs);
    return NULL;
}

static struct error *advance(const struct fs *fs, struct seal *seal, bool is_first,
                             enum seal_state *next)
{
    *next = SEAL_ENDED;
    bool reverts = seal->request.revert.victim.pid;
    if (seal->request.overwrite)
        TRY(overwrite_end(seal->request.overwrite, reverts));
    seal->request.overwrite = NULL;
    if (reverts)
        return revert_draft(fs, seal);
    if (!seal->request.draft)
        return seal->request.lacks_page ? give_up(fs, seal, error_lacks_page()) : NULL;
    TRY(seal_draft(fs, seal, is_first, next));
    if (*next == SEAL_ENDED)
        tree_end_draft(fs->tree, seal->row.ino);
    return NULL;
}

/* With the lock, as are all functions from here on that take the queue and are static. */
static void end(const struct seals *seals, struct seal *seal)
{
    move(seal, SEAL_ENDED);
    inodes_let_go(seals->fs->inodes, seal->row.ino, false);
    g_free(seal);
}

static void note_outcome(struct seals *seals, struct error *error)
{
    error = error_wrap(error, "a closed file waits to be sealed");
    if (error && !seals->failure)
        log_say(LOG_ERR, "%s", error->message);
    error_free(seals->failure);
    seals->failure = error;
    seals->failures += error != NULL;
    pthread_cond_broadcast(&seals->moved);
}

static bool can_advance(const struct seals *seals)
{
    const struct seal *first = seals->waiting.head ? seals->waiting.head->data : NULL;
    return first && first->state == SEAL_SUBMITTED && !seals->in_use;
}

static void advance_waiting(struct seals *seals)
{
    while (can_advance(seals)) {
        struct seal *seal = g_queue_peek_head(&seals->waiting);
        bool is_first = g_queue_is_empty(&seals->pending);
        enum seal_state next;
        seals->in_use = true;
        pthread_mutex_unlock(&seals->lock);
        struct error *error = advance(seals->fs, seal, is_first, &next);
        pthread_mutex_lock(&seals->lock);
        seals->in_use = false;
        note_outcome(seals, error);
        if (seals->failure)
            break;
        g_queue_pop_head(&seals->waiting);
        if (next == SEAL_ENDED) {
            end(seals, seal);
        } else {
            move(seal, next);
            g_queue_push_tail(&seals->pending, seal);
        }
    }
}

/* All that are pending share one flush. */
static bool finish_pending(struct seals *seals)
{
    g_autoptr(GArray) rows = g_array_new(FALSE, FALSE, sizeof(struct pending_seal));
    for (GList *link = seals->pending.head; link; link = link->next)
        g_array_append_val(rows, ((struct seal *)link->data)->row);
    if (rows->len == 0)
        return true;
    pthread_mutex_unlock(&seals->lock);
    unsigned ended;
    struct error *error = pending_finish(seals->fs, rows, &ended);
    for (unsigned i = 0; i < ended; i++)
        tree_end_draft(seals->fs->tree, g_array_index(rows, struct pending_seal, i).ino);
    pthread_mutex_lock(&seals->lock);
    for (unsigned i = 0; i < ended; i++)
        end(seals, g_queue_pop_head(&seals->pending));
    note_outcome(seals, error);
    return !seals->failure;
}

static bool has_work(const struct seals *seals)
{
    return seals->pending.length > 0 || can_advance(seals);
}

static void work(void *argument)
{
    struct seals *seals = argument;
    LOCKED(&seals->lock);
    while (has_work(seals)) {
        if (finish_pending(seals))
            advance_waiting(seals);
        if (seals->failure && seals->stopping)
            break;
        if (seals->failure)
            clock_wait(&seals->retry, &seals->lock, clock_steady() + RETRY_PAUSE);
    }
    seals->worker_runs = false;
}

static void leave_rest_to_worker(struct seals *seals)
{
    if (seals->worker_runs || !has_work(seals))
        return;
    seals->worker_runs = true;
    pool_submit(seals->worker, work, seals, false);
}

void seals_submit(struct seals *seals, struct seal *seal, struct seal_request request)
{
    LOCKED(&seals->lock);
    seal->request = request;
    move(seal, SEAL_SUBMITTED);
}

void seals_advance(struct seals *seals)
{
    LOCKED(&seals->lock);
    advance_waiting(seals);
    leave_rest_to_worker(seals);
}

static bool has_up_to(const GQueue *queue, uint64_t ticket)
{
    return queue->head && ((const struct seal *)queue->head->data)->ticket <= ticket;
}

/* After a failure, it takes another attempt to tell whether the cause is still there. */
static struct error *await(struct seals *seals, unsigned pending_allowed)
{
    LOCKED(&seals->lock);
    uint64_t ticket = seals->last_ticket, failures = seals->failures;
    while (has_up_to(&seals->waiting, ticket) ||
           (has_up_to(&seals->pending, ticket) &&
            (seals->failure || seals->pending.length > pending_allowed))) {
        if (seals->failure && (seals->failures != failures || seals->stopping))
            return error_copy(seals->failure);
        pthread_cond_signal(&seals->retry);
        clock_wait(&seals->moved, &seals->lock, NEVER);
    }
    return seals->stopping ? error_copy(seals->failure) : NULL;
}

struct error *seals_await(struct seals *seals)
{
    return await(seals, 0);
}

struct error *seals_await_begun(struct seals *seals)
{
    return await(seals, MOST_PENDING);
}

static const struct seal *find_content(const GQueue *queue, int64_t ino, bool sealed)
{
    for (const GList *link = queue->tail; link; link = link->prev) {
        const struct seal *seal = link->data;
        if (seal->row.ino == ino &&
            (sealed || (seal->request.draft && !seal->request.revert.victim.pid)))
            return seal;
    }
    return NULL;
}

static struct error *read_waiting(struct seals *seals, struct draft *draft, void *buffer,
                                  size_t *size, int64_t offset, GArray **rest)
{
    seals->in_use = true;
    pthread_mutex_unlock(&seals->lock);
    *size = size_within(*size, offset, draft_size(draft));
    struct error *error = draft_read(draft, buffer, *size, offset, rest);
    pthread_mutex_lock(&seals->lock);
    seals->in_use = false;
    pthread_cond_broadcast(&seals->moved);
    leave_rest_to_worker(seals);
    return error;
}

struct error *seals_read(struct seals *seals, int64_t ino, void *buffer, size_t *size,
                         int64_t offset, GArray **rest)
{
    if (!inodes_use(seals->fs->inodes, ino).unsealed)
        return NULL;
    LOCKED(&seals->lock);
    while (seals->in_use)
        clock_wait(&seals->moved, &seals->lock, NEVER);
    const struct seal *seal = find_content(&seals->waiting, ino, false);
    if (seal)
        return read_waiting(seals, seal->request.draft, buffer, size, offset, rest);
    seal = find_content(&seals->pending, ino, true);
    if (seal) {
        *size = size_within(*size, offset, seal->row.size);
        *rest = layout_of(seal->row.version, offset, (int64_t)*size);
    }
    return NULL;
}

void seals_stop(struct seals *seals)
{
    pthread_mutex_lock(&seals->lock);
    seals->stopping = true;
    pthread_cond_signal(&seals->retry);
    pthread_mutex_unlock(&seals->lock);
    g_clear_pointer(&seals->worker, pool_free);
    LOCKED(&seals->lock);
    g_queue_clear_full(&seals->pending, g_free); /* the next start finishes those */
    for (struct seal *seal; (seal = g_queue_pop_head(&seals->waiting)); g_free(seal)) {
        if (seal->request.overwrite)
            overwrite_abandon(seal->request.overwrite);
        if (seal->request.draft)
            draft_discard(seal->request.draft, true);
    }
}

void seals_free(struct seals *seals)
{
    error_free(seals->failure);
    g_free(seals);
}
