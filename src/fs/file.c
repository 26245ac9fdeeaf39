/* Open files: reading, and writing into their drafts. */
#include <fcntl.h>

#include "content/layout.h"
#include "fs/internal.h"

struct file *file_find(struct fs *fs, int64_t ino)
{
    return g_hash_table_lookup(fs->files, KEY(ino));
}

struct file *file_hold(struct fs *fs, int64_t ino)
{
    struct file *file = file_find(fs, ino);
    if (!file) {
        file = g_new(struct file, 1);
        *file = (struct file){.fs = fs, .ino = ino, .lock = PTHREAD_MUTEX_INITIALIZER};
        g_hash_table_insert(fs->files, KEY(ino), file);
    }
    file->holders++;
    return file;
}

/* A draft that could not be sealed keeps its file, for the janitor to try again. */
void file_let_go(struct file *file)
{
    struct fs *fs = file->fs;
    journal_enter(fs->journal);
    if (--file->holders == 0 && !file->draft) {
        g_hash_table_remove(fs->files, KEY(file->ino));
        g_free(file);
    } else if (file->holders == 0) {
        pthread_cond_signal(&fs->janitor_wake);
    }
    error_free(journal_leave(fs->journal, NULL));
}

struct handle *handle_new(struct file *file, const struct actor *opener, bool writable)
{
    struct handle *handle = g_new(struct handle, 1);
    *handle = (struct handle){.file = file, .opener = *opener, .writable = writable};
    g_queue_push_head(&file->handles, handle);
    return handle;
}

static struct error *begin_draft(struct file *file)
{
    struct fs *fs = file->fs;
    struct node node;
    journal_enter(fs->journal);
    struct error *error = node_load(fs, file->ino, &node);
    struct draft *draft =
        error ? NULL : draft_begin(fs->content, file->ino, node.version, node.size);
    error = journal_commit(fs->journal, error);
    if (!error) {
        file->draft = draft;
        file->had_content = node.size > 0;
        file->mtime = node.mtime;
    }
    error = journal_leave(fs->journal, error);
    if (error && draft)
        draft_discard(draft, true);
    return error;
}

/* Makes sure that the file has a draft to change. With the file's lock. */
static struct error *begin_change(struct handle *handle, const struct actor *actor)
{
    struct file *file = handle->file;
    TRY(check_writable(file->fs));
    /* A write through the closing handle shows that its close was not the last. */
    if (file->closing.handle == handle)
        TRY(closing_withdraw(file));
    else if (file->closing.handle)
        closing_confirm(file);
    if (!file->draft)
        TRY(begin_draft(file));
    handle->writing = true;
    file->author = actor ? *actor : handle->opener;
    file->ctime = clock_wall();
    file->mtime = file->ctime;
    return NULL;
}

static struct error *check_range(int64_t offset, int64_t size)
{
    return offset > MAX_FILE_SIZE || size > MAX_FILE_SIZE - offset ? error_posix(EFBIG) : NULL;
}

static struct error *truncate_handle(struct handle *handle, const struct actor *actor, int64_t size)
{
    TRY(check_range(0, size));
    LOCKED(&handle->file->lock);
    TRY(begin_change(handle, actor));
    replacement_note(handle, size, true);
    draft_truncate(handle->file->draft, size);
    return NULL;
}

struct error *fs_open_file(struct fs *fs, const struct actor *actor, int64_t id, int flags,
                           struct handle **result)
{
    struct node node;
    bool writable = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC);
    if (writable)
        TRY(check_writable(fs));
    journal_enter(fs->journal);
    struct error *error = journal_commit(
        fs->journal, (writable ? node_load_to_change : node_load)(fs, id_to_ino(fs, id), &node));
    if (error || !S_ISREG(node.mode))
        return journal_leave(fs->journal, error ? error : error_posix(EISDIR));
    /* It was deleted since the kernel looked its name up, which this makes it do again. */
    if (writable && node.nlink == 0 && !file_find(fs, node.ino))
        return journal_leave(fs->journal, error_posix(ESTALE));
    struct file *file = file_hold(fs, node.ino);
    file->writers += writable;
    file->reopened = true;
    error_free(journal_leave(fs->journal, NULL));

    pthread_mutex_lock(&file->lock);
    struct handle *handle = handle_new(file, actor, writable);
    pthread_mutex_unlock(&file->lock);
    error = flags & O_TRUNC ? truncate_handle(handle, actor, 0) : NULL;
    if (error)
        fs_release(handle);
    else
        *result = handle;
    if (!writable)
        walk_note_open(fs, node.ino, node.version);
    return error;
}

struct error *file_truncate(struct fs *fs, const struct actor *actor, int64_t ino,
                            struct handle *handle, int64_t size)
{
    if (handle)
        return truncate_handle(handle, actor, size);
    TRY(fs_open_file(fs, actor, ino, O_WRONLY, &handle));
    g_assert(handle);
    struct error *error = truncate_handle(handle, actor, size);
    error = error ? error : fs_flush(handle, NULL, NULL);
    fs_release(handle);
    return error;
}

void fs_bypass_cache(struct handle *handle)
{
    handle->direct = true;
}

struct error *fs_write(struct handle *handle, const struct actor *actor, const void *data,
                       size_t size, int64_t offset, bool *stale)
{
    struct file *file = handle->file;
    TRY(check_range(offset, (int64_t)size));
    LOCKED(&file->lock);
    if (handle->direct && file->privileged)
        TRY(drop_privileges(file->fs, actor ? actor : &handle->opener, file->ino));
    TRY(begin_change(handle, actor));
    replacement_note_write(handle, offset, data, size);
    struct error *error = draft_write(file->draft, data, size, offset);
    *stale = handle->direct && (file->reopened || file->privileged);
    return error;
}

struct error *fs_fallocate(struct handle *handle, const struct actor *actor, int mode,
                           int64_t offset, int64_t size)
{
    int zeroing = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE;
    if (mode & ~(zeroing | FALLOC_FL_KEEP_SIZE))
        return error_posix(EOPNOTSUPP);
    TRY(check_range(offset, size));
    if (mode == FALLOC_FL_KEEP_SIZE)
        return NULL;
    struct file *file = handle->file;
    LOCKED(&file->lock);
    TRY(begin_change(handle, actor));
    replacement_note(handle, mode & zeroing ? offset : INT64_MAX, false);
    if (mode & zeroing)
        draft_punch(file->draft, offset, size);
    if (!(mode & FALLOC_FL_KEEP_SIZE) && offset + size > draft_size(file->draft))
        draft_truncate(file->draft, offset + size);
    return NULL;
}

static size_t clamp_to_file(size_t size, int64_t offset, int64_t file_size)
{
    return CLAMP(file_size - offset, 0, (int64_t)size);
}

/* Reads what the draft has, and says where the rest is. No lock is held while that is fetched. */
static struct error *read_local(struct file *file, void *buffer, size_t *size, int64_t offset,
                                GArray **rest)
{
    LOCKED(&file->lock);
    if (file->draft) {
        *size = clamp_to_file(*size, offset, draft_size(file->draft));
        return draft_read(file->draft, buffer, *size, offset, rest);
    }
    struct node node;
    journal_enter(file->fs->journal);
    TRY(journal_leave(file->fs->journal, node_load(file->fs, file->ino, &node)));
    *size = clamp_to_file(*size, offset, node.size);
    *rest = layout_new();
    layout_paint(*rest, (struct extent){offset, (int64_t)*size, node.version, offset});
    return NULL;
}

static struct error *read_once(struct file *file, char *buffer, size_t *size, int64_t offset)
{
    g_autoptr(GArray) rest = NULL;
    TRY(read_local(file, buffer, size, offset, &rest));
    for (unsigned i = 0; i < rest->len; i++) {
        const struct extent *extent = layout_at(rest, i);
        TRY(content_read(file->fs->content, extent->source, buffer + extent->start - offset,
                         extent->size, extent->source_start));
    }
    return NULL;
}

struct error *fs_read(struct handle *handle, void *buffer, size_t *size, int64_t offset)
{
    struct file *file = handle->file;
    struct error *error = NULL;
    size_t wanted = *size;
    /* A writer may have sealed the next version in the meantime. */
    for (int attempt = 0; attempt < 8 && (attempt == 0 || error_is(error, ERROR_VERSION_GONE));
         attempt++) {
        error_free(error);
        *size = wanted;
        error = read_once(file, buffer, size, offset);
    }
    if (!error || error_is(error, ERROR_INTERRUPTED))
        return error;
    journal_enter(file->fs->journal);
    g_autofree char *path = event_path_of(file->fs, file->ino);
    if (error_is(error, ERROR_SOURCE_CHANGED))
        listing_distrust(file->fs, tree_parent(file->fs->journal, file->ino));
    else
        error_recode(error, ERROR_PERMANENT); /* which is EIO */
    return error_wrap(journal_leave(file->fs->journal, error), "read %s",
                      path ? path : "an unlinked file");
}
