/* When a draft is sealed.
 *
 * The kernel flushes at every close of a duplicate, and reports the last close only after close()
 * has returned. Sealing only then would lose a closed file to a crash, and let later operations
 * overtake it. So a flush that looks like the last seals at once, as a "closing". The release
 * confirms it. A further write withdraws it, and so does a release that fails to come. No cut is
 * made while a closing is undecided. */
#include "base/log.h"
#include "fs/internal.h"

#define TICK (250 * MILLISECOND)
#define TICKS_UNTIL_WITHDRAWAL 4

static void end_closing(struct file *file)
{
    struct fs *fs = file->fs;
    if (file->closing.previous_version)
        references_drop(fs->journal, REFERENCE_HANDLE, (intptr_t)&file->closing);
    file->closing.handle = NULL;
    if (--fs->closings == 0 && fs->cutting)
        pthread_cond_broadcast(&fs->changed);
}

static void finish_draft(struct file *file)
{
    journal_enter(file->fs->journal);
    struct draft *draft = g_steal_pointer(&file->draft);
    if (file->closing.handle)
        end_closing(file);
    error_free(journal_leave(file->fs->journal, NULL));
    for (GList *link = file->handles.head; link; link = link->next)
        ((struct handle *)link->data)->writing = false;
    file->killed = false;
    draft_finish(draft);
}

void closing_confirm(struct file *file)
{
    finish_draft(file);
}

struct error *closing_withdraw(struct file *file)
{
    struct fs *fs = file->fs;
    struct handle *handle = file->closing.handle;
    struct node node;
    journal_enter(fs->journal);
    struct error *error = node_load(fs, file->ino, &node);
    if (!error) {
        node.version = file->closing.previous_version;
        node.size = file->closing.previous_size;
        node_put(fs->journal, &node);
        event_delete(fs->journal, file->closing.event);
        draft_unseal(file->draft, file->ino);
    }
    error = journal_commit(fs->journal, error);
    if (!error)
        end_closing(file);
    TRY(journal_leave(fs->journal, error));
    handle->writing = true;
    return draft_resume(file->draft);
}

static struct error *write_seal(struct file *file, struct closing *closing)
{
    struct fs *fs = file->fs;
    struct node node;
    TRY(node_load(fs, file->ino, &node));
    closing->previous_version = node.version;
    closing->previous_size = node.size;
    struct version version = draft_seal(file->draft);
    node.version = version.id;
    node.size = version.size;
    node.mtime = file->mtime;
    node.ctime = MAX(node.ctime, file->ctime);
    node_save(fs, &node);
    g_autofree char *path = event_path_of(fs, file->ino);
    struct event event = {
        .op = "write", .path = path, .detail = file->killed ? WRITE_OF_KILLED : NULL};
    closing->event = emit(fs, &file->author, &node, event);
    return NULL;
}

/* With a handle, the seal is that handle's closing. */
static struct error *seal(struct file *file, struct handle *handle)
{
    struct fs *fs = file->fs;
    struct closing closing = {.handle = handle};
    struct error *error = draft_prepare_seal(file->draft);
    journal_enter(fs->journal);
    while (handle && fs->cutting)
        journal_wait(fs->journal, &fs->changed, NEVER);
    error = journal_commit(fs->journal, error ? error : write_seal(file, &closing));
    if (!error && handle) {
        file->closing = closing;
        reference_take(fs->journal, REFERENCE_HANDLE, (intptr_t)&file->closing,
                       closing.previous_version);
        fs->closings++;
        if (fs->janitor_sleeps)
            pthread_cond_signal(&fs->janitor_wake);
    }
    error = journal_leave(fs->journal, error);
    return error ? error_first(error, draft_resume(file->draft)) : NULL;
}

struct error *file_seal(struct file *file)
{
    if (!file->draft)
        return NULL;
    for (GList *link = file->handles.head; link; link = link->next)
        replacement_outlast_seal(link->data);
    if (!file->closing.handle)
        TRY(seal(file, NULL));
    finish_draft(file);
    return NULL;
}

struct error *seal_if_open(struct fs *fs, int64_t ino)
{
    journal_enter(fs->journal);
    struct file *file = file_find(fs, ino) ? file_hold(fs, ino) : NULL;
    error_free(journal_leave(fs->journal, NULL));
    if (!file)
        return NULL;
    pthread_mutex_lock(&file->lock);
    struct error *error = file_seal(file);
    pthread_mutex_unlock(&file->lock);
    file_let_go(file);
    return error;
}

static bool is_being_written(const struct file *file)
{
    for (const GList *link = file->handles.head; link; link = link->next)
        if (((const struct handle *)link->data)->writing)
            return true;
    return false;
}

static bool is_unlinked(struct file *file)
{
    struct node node;
    journal_enter(file->fs->journal);
    node_get(file->fs->journal, file->ino, &node);
    AUTO_ERROR *error = journal_leave(file->fs->journal, NULL);
    return !error && node.nlink == 0;
}

struct error *fs_flush(struct handle *handle, fs_still_writes *still_writes, void *context)
{
    struct file *file = handle->file;
    LOCKED(&file->lock);
    if (!handle->writing)
        return NULL;
    uint32_t opener = handle->opener.pid, author = file->author.pid;
    /* The search goes further where a wrong guess would cost earlier content. */
    if (still_writes && (still_writes(context, opener, file->had_content, file->ino) ||
                         (author != opener && still_writes(context, author, false, file->ino))))
        return NULL;
    handle->writing = false;
    if (is_being_written(file) || is_unlinked(file))
        return NULL;
    return seal(file, handle);
}

struct error *fs_fsync(struct fs *fs, struct handle *handle)
{
    if (fs->options.read_only)
        return NULL;
    if (handle) {
        LOCKED(&handle->file->lock);
        TRY(file_seal(handle->file));
    }
    TRY(content_flush(fs->content));
    if (fs->frozen)
        return error_new(ERROR_FENCED, "fsync: this mount can no longer publish");
    return fs->hooks.sync_store(fs->hooks.context, handle ? handle->file->ino : 0);
}

/* With the file's lock, once no closing is undecided. */
static struct error *seal_if_finished(struct file *file)
{
    if (!file->draft || is_being_written(file))
        return NULL;
    if (!is_unlinked(file))
        return file_seal(file);
    if (g_queue_is_empty(&file->handles)) {
        journal_enter(file->fs->journal);
        struct draft *draft = g_steal_pointer(&file->draft);
        error_free(journal_leave(file->fs->journal, NULL));
        draft_discard(draft, false);
    }
    return NULL;
}

void fs_release(struct handle *handle)
{
    struct file *file = handle->file;
    pthread_mutex_lock(&file->lock);
    g_queue_remove(&file->handles, handle);
    replacement_end(handle);
    if (file->closing.handle == handle)
        closing_confirm(file);
    else if (!file->closing.handle)
        log_error(LOG_ERR, error_wrap(seal_if_finished(file), "a closed file waits to be sealed"));
    pthread_mutex_unlock(&file->lock);
    journal_enter(file->fs->journal);
    file->writers -= handle->writable;
    error_free(journal_leave(file->fs->journal, NULL));
    g_free(handle);
    file_let_go(file);
}

bool fs_settle_closes(struct fs *fs)
{
    /* New closings wait meanwhile, so this gives up soon and the caller comes back later. */
    int64_t deadline = clock_steady() + 20 * MILLISECOND;
    fs->cutting = true;
    while (fs->closings > 0 && journal_wait(fs->journal, &fs->changed, deadline)) {
    }
    fs->cutting = false;
    pthread_cond_broadcast(&fs->changed);
    return fs->closings == 0;
}

static GPtrArray *hold_unsettled_files(struct fs *fs)
{
    GPtrArray *files = g_ptr_array_new();
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, fs->files);
    for (void *value; g_hash_table_iter_next(&iterator, NULL, &value);) {
        struct file *file = value;
        if (file->closing.handle || file->holders == 0)
            g_ptr_array_add(files, file_hold(fs, file->ino));
    }
    return files;
}

/* Ticks are counted, not time: a daemon that was suspended must first get to the release. */
static void tend(struct file *file)
{
    if (pthread_mutex_trylock(&file->lock))
        return;
    if (!file->closing.handle)
        log_error(LOG_DEBUG, seal_if_finished(file));
    else if (++file->closing.ticks >= TICKS_UNTIL_WITHDRAWAL)
        log_error(LOG_ERR, closing_withdraw(file));
    pthread_mutex_unlock(&file->lock);
}

void *janitor_run(void *argument)
{
    struct fs *fs = argument;
    journal_enter(fs->journal);
    while (!fs->janitor_stops) {
        g_autoptr(GPtrArray) files = hold_unsettled_files(fs);
        fs->janitor_sleeps = files->len == 0;
        if (fs->janitor_sleeps)
            journal_wait(fs->journal, &fs->janitor_wake, NEVER);
        fs->janitor_sleeps = false;
        error_free(journal_leave(fs->journal, NULL));
        FOR_EACH(struct file, file, files) {
            tend(file);
            file_let_go(file);
        }
        journal_enter(fs->journal);
        int64_t deadline = clock_steady() + TICK;
        while (!fs->janitor_stops && journal_wait(fs->journal, &fs->janitor_wake, deadline)) {
        }
    }
    error_free(journal_leave(fs->journal, NULL));
    return NULL;
}
