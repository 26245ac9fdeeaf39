#include "fs/files.h"

#include <errno.h>
#include <fcntl.h>

#include "adopt/prefetch.h"
#include "base/scope.h"
#include "content/layout.h"
#include "fs/attributes.h"
#include "fs/following.h"
#include "fs/losses.h"
#include "fs/seals.h"

struct files {
    const struct fs *fs;
    pthread_mutex_t lock;
    pthread_cond_t turned;
    GHashTable *by_id;
};

struct file {
    struct files *files;
    int64_t id;
    atomic_bool reopened; /* so the kernel may have pages of it */

    /* Under the lock. */
    GQueue handles;
    unsigned arrived, served; /* turns */
    uint32_t finishers;       /* of the draft: see witness.h */

    /* These belong to whoever has the turn. */
    struct draft *draft;
    struct actor author;
    int64_t former_mtime;
    bool lacks_page; /* the kernel has dropped a mapped page that could not be written */
};

enum handle_state {
    HANDLE_CLEAN,   /* nothing in the draft is its own */
    HANDLE_WRITING, /* has changed the draft, or is about to */
    HANDLE_FLUSHED, /* the same, and a descriptor has been closed since */
};

struct handle {
    struct file *file;
    struct actor opener;
    struct overwrite *overwrite; /* NULL if it only reads */
    bool direct;

    /* Under the lock. */
    enum handle_state state;
    bool appends;
    struct witness *witness; /* NULL unless it may write under on_kill=revert */
};

struct files *files_new(const struct fs *fs)
{
    return NEW(struct files, fs, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
               g_hash_table_new_full(NULL, NULL, NULL, g_free));
}

void files_free(struct files *files)
{
    g_hash_table_unref(files->by_id);
    g_free(files);
}

/* With the lock. */
static struct file *await_turn(struct file *file)
{
    for (unsigned turn = file->arrived++; file->served != turn;)
        clock_wait(&file->files->turned, &file->files->lock, NEVER);
    return file;
}

/* With the lock. */
static void forget_if_unused(struct file *file)
{
    if (file->served != file->arrived || !g_queue_is_empty(&file->handles))
        return;
    g_assert(!file->draft); /* F1 */
    g_hash_table_remove(file->files->by_id, KEY(file->id));
}

static void end_turn(struct file **held)
{
    struct file *file = *held;
    if (!file)
        return;
    LOCKED(&file->files->lock);
    if (++file->served != file->arrived)
        pthread_cond_broadcast(&file->files->turned);
    forget_if_unused(file);
}
#define AUTO_TURN __attribute__((cleanup(end_turn))) struct file

static struct file *take_turn(struct file *file)
{
    LOCKED(&file->files->lock);
    return await_turn(file);
}

/* The mark keeps later releases from sealing. A seal that came earlier clears it again. */
static struct file *take_turn_to_write(struct handle *handle)
{
    LOCKED(&handle->file->files->lock);
    handle->state = HANDLE_WRITING;
    await_turn(handle->file);
    handle->state = HANDLE_WRITING;
    return handle->file;
}

static struct handle *add_handle(struct files *files, const struct actor *opener, int64_t id,
                                 bool writable)
{
    struct handle *handle =
        NEW(struct handle, .opener = *opener,
            .overwrite = writable ? overwrite_begin(files->fs->overwrites, id, opener) : NULL,
            .witness = writable && files->fs->reverts ? witness_new(opener->pid) : NULL);
    LOCKED(&files->lock);
    handle->file = g_hash_table_lookup(files->by_id, KEY(id));
    if (!handle->file) {
        handle->file = NEW(struct file, .files = files, .id = id);
        g_hash_table_insert(files->by_id, KEY(id), handle->file);
    }
    g_queue_push_head(&handle->file->handles, handle);
    return handle;
}

struct handle *files_open_new(struct files *files, const struct actor *actor, int64_t ino,
                              struct draft *draft)
{
    struct handle *handle = add_handle(files, actor, ino, true);
    AUTO_TURN *file = take_turn_to_write(handle);
    file->draft = draft;
    file->author = *actor;
    return handle;
}

int64_t fs_handle_inode(const struct handle *handle)
{
    return handle->file->id;
}

void fs_note_appending(struct handle *handle)
{
    LOCKED(&handle->file->files->lock);
    handle->appends = true;
    witness_note_appending(handle->witness);
}

void fs_bypass_cache(struct handle *handle)
{
    handle->direct = true;
}

bool fs_bypasses_cache(const struct handle *handle)
{
    return handle->direct;
}

static struct error *error_lost(void)
{
    return error_new(ERROR_PERMANENT, "a file's last write was lost: see stagefs status");
}

static struct error *check_pages(const struct file *file)
{
    return file->lacks_page ? error_lacks_page() : NULL;
}

/* Only the first handle takes a loss, and the others must not write into a file that has gone. */
static bool went_with_loss(const struct fs *fs, const struct node *node, bool lost)
{
    return node->nlink == 0 &&
           (lost || (node_is_unborn(node) && inodes_has_vanished(fs->inodes, node->ino)));
}

/* After a loss, the writer takes the file for what it has written. An append would leave a gap. */
static struct error *begin_draft(struct file *file, bool empties)
{
    const struct fs *fs = file->files->fs;
    struct node node = {0};
    if (inodes_use(fs->inodes, file->id).unsealed)
        TRY(seals_await(fs->seals));
    bool lost = inodes_take_loss(fs->inodes, file->id);
    if (lost && !empties)
        return error_lost();
    journal_enter_briefly(fs->journal);
    struct error *error = empties ? NULL : content_admit_change(fs->content);
    error = error ?: node_load(fs->journal, file->id, &node) ?: losses_check_names(fs, file->id);
    if (!error && went_with_loss(fs, &node, lost)) /* after ESTALE, an open starts again */
        error = empties ? error_posix(ESTALE) : error_lost();
    struct draft *draft =
        error ? NULL : draft_begin(fs->content, file->id, node.version, node.size);
    error = journal_end_transaction(fs->journal, error);
    if (!error) {
        file->draft = draft;
        file->former_mtime = node.mtime;
        inodes_begin_draft(fs->inodes, &node);
    }
    error = journal_leave(fs->journal, error);
    if (error && draft)
        draft_discard(draft, true);
    return error;
}

/* In the file's turn: makes sure that it has a draft to change. */
static struct error *begin_change(const struct handle *handle, const struct actor *actor,
                                  bool empties)
{
    struct file *file = handle->file;
    TRY(tree_check_writable(file->files->fs->tree) ?: check_pages(file));
    if (!file->draft)
        TRY(begin_draft(file, empties));
    file->author = actor ? *actor : handle->opener;
    return NULL;
}

static void tell_witness(const struct handle *handle, const void *data, size_t size)
{
    if (!handle->witness)
        return;
    LOCKED(&handle->file->files->lock);
    witness_note_change(handle->witness, handle->file->author.pid, data, size);
}

static struct error *end_change(const struct file *file, struct error *error)
{
    inodes_note_write(file->files->fs->inodes, file->id, draft_size(file->draft));
    return error;
}

static struct error *check_range(int64_t offset, int64_t size)
{
    return offset > MAX_FILE_SIZE || size > MAX_FILE_SIZE - offset ? error_posix(EFBIG) : NULL;
}

static struct error *truncate_handle(struct handle *handle, const struct actor *actor, int64_t size)
{
    TRY(check_range(0, size));
    AUTO_TURN *file = take_turn_to_write(handle);
    TRY(begin_change(handle, actor, size == 0));
    TRY(overwrite_note(handle->overwrite, file->author.pid, size, true));
    if (size == 0)
        TRY(losses_end_file(file->files->fs, file->id));
    else /* who only empties a file leaves the writing to others, as a shell does */
        tell_witness(handle, NULL, 0);
    draft_truncate(file->draft, size);
    return end_change(file, NULL);
}

/* At O_TRUNC the kernel sends no change of attributes, not even the one that clears setuid. */
static struct error *truncate_at_open(struct handle *handle, const struct actor *actor,
                                      const struct node *node)
{
    const struct fs *fs = handle->file->files->fs;
    if (node->mode & (S_ISUID | S_ISGID)) {
        TRY(drop_privileges(fs, actor, handle->file->id));
        stale_add(tree_stale(fs->tree), handle->file->id, NULL);
    }
    return truncate_handle(handle, actor, 0);
}

static struct error *write_in_turn(struct handle *handle, const struct actor *actor,
                                   const void *data, size_t size, int64_t offset, bool *stale)
{
    struct file *file = handle->file;
    const struct fs *fs = file->files->fs;
    bool privileged = handle->direct && inodes_use(fs->inodes, file->id).privileged;
    if (privileged)
        TRY(drop_privileges(fs, actor ?: &handle->opener, file->id));
    TRY(begin_change(handle, actor, false));
    tell_witness(handle, data, size);
    TRY(overwrite_note_write(handle->overwrite, file->author.pid, offset, data, size));
    struct error *error =
        end_change(file, content_write(fs->content, file->draft, data, size, offset));
    *stale = privileged || (handle->direct && file->reopened);
    return error;
}

struct error *fs_write(struct handle *handle, const struct actor *actor, const void *data,
                       size_t size, int64_t offset, bool *stale)
{
    TRY(check_range(offset, (int64_t)size));
    AUTO_TURN *file = take_turn_to_write(handle);
    struct error *error = write_in_turn(handle, actor, data, size, offset, stale);
    file->lacks_page |= error && !actor;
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
    AUTO_TURN *file = take_turn_to_write(handle);
    TRY(begin_change(handle, actor, false));
    tell_witness(handle, NULL, 0);
    TRY(overwrite_note(handle->overwrite, file->author.pid, mode & zeroing ? offset : INT64_MAX,
                       false));
    if (mode & zeroing)
        draft_punch(file->draft, offset, size);
    if (!(mode & FALLOC_FL_KEEP_SIZE) && offset + size > draft_size(file->draft))
        draft_truncate(file->draft, offset + size);
    return end_change(file, NULL);
}

static struct error *check_openable(const struct fs *fs, struct journal *journal, int64_t id,
                                    bool writable, struct node *node)
{
    TRY((writable ? node_load_to_change : node_load)(journal, inodes_number(fs->inodes, id), node));
    if (!S_ISREG(node->mode))
        return error_posix(EISDIR);
    /* It was deleted since the kernel looked its name up, which this makes it do again. */
    if (writable && node->nlink == 0 &&
        (inodes_has_vanished(fs->inodes, id) || !inodes_use(fs->inodes, id).holders))
        return error_posix(ESTALE);
    return NULL;
}

/* A batch looks for writers under the journal's lock, so one comes either before it or after. */
static struct error *hold_inode(const struct fs *fs, int64_t id, bool writable, struct node *node)
{
    struct journal *journal = fs->journal;
    if (writable)
        journal_enter_briefly(journal);
    else
        journal = tree_enter_to_read(fs->tree);
    struct error *error =
        journal_end_transaction(journal, check_openable(fs, journal, id, writable, node));
    if (!error)
        inodes_hold(fs->inodes, id, writable);
    return journal_leave(journal, error);
}

static struct error *open_handle(const struct fs *fs, const struct actor *actor, int64_t id,
                                 int flags, struct handle **result)
{
    struct node node;
    bool writable = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC);
    if (writable)
        TRY(tree_check_writable(fs->tree));
    TRY(hold_inode(fs, id, writable, &node));
    struct handle *handle = add_handle(fs->files, actor, id, writable);
    handle->file->reopened = true;
    if (!writable)
        prefetcher_note_open(listings_prefetcher(fs->listings), &node);
    struct error *error = flags & O_TRUNC ? truncate_at_open(handle, actor, &node)
                          : fs->content->options.following
                              ? following_open(fs, actor->pid, id, &node)
                              : NULL;
    if (error)
        fs_release(handle);
    else
        *result = handle;
    return error;
}

/* With O_TRUNC, the kernel holds a lock for which its notifications may wait. */
struct error *fs_open_file(const struct fs *fs, const struct actor *actor, int64_t id, int flags,
                           struct handle **result)
{
    reverts_await(fs);
    if (!(flags & O_TRUNC))
        TRY(reverts_check_open(fs, id));
    return open_handle(fs, actor, id, flags, result);
}

struct error *files_truncate(struct files *files, const struct actor *actor, int64_t ino,
                             struct handle *handle, int64_t size)
{
    if (handle)
        return truncate_handle(handle, actor, size);
    TRY(open_handle(files->fs, actor, ino, O_WRONLY, &handle));
    g_assert(handle);
    struct error *error = truncate_handle(handle, actor, size);
    fs_release(handle);
    return error ?: seals_await(files->fs->seals);
}

/* Reads what a draft has of a range, cuts *size to the file, and gives a layout of the rest. */
static struct error *read_local(struct handle *handle, void *buffer, size_t *size, int64_t offset,
                                GArray **rest)
{
    AUTO_TURN *file = take_turn(handle->file);
    const struct fs *fs = file->files->fs;
    struct node node;
    TRY(check_pages(file));
    if (file->draft) {
        *size = size_within(*size, offset, draft_size(file->draft));
        return draft_read(file->draft, buffer, *size, offset, rest);
    }
    TRY(seals_read(fs->seals, file->id, buffer, size, offset, rest));
    if (*rest)
        return NULL;
    struct journal *journal = tree_enter_to_read(fs->tree);
    TRY(journal_leave(journal, node_load(journal, inodes_number(fs->inodes, file->id), &node)));
    *size = size_within(*size, offset, node.size);
    *rest = layout_of(node.version, offset, (int64_t)*size);
    return NULL;
}

/* What needs the store is fetched outside of the file's turn. */
static struct error *read_once(struct handle *handle, char *buffer, size_t *size, int64_t offset)
{
    g_autoptr(GArray) rest = NULL;
    TRY(read_local(handle, buffer, size, offset, &rest));
    for (unsigned i = 0; i < rest->len; i++) {
        const struct extent *extent = layout_at(rest, i);
        TRY(content_read(handle->file->files->fs->content, extent->source,
                         buffer + extent->start - offset, extent->size, extent->source_start));
    }
    return NULL;
}

static struct error *explain_read(const struct handle *handle, struct error *error)
{
    const struct fs *fs = handle->file->files->fs;
    struct journal *journal = tree_enter_to_read(fs->tree);
    int64_t ino = inodes_number(fs->inodes, handle->file->id);
    g_autofree char *path = event_path_of(journal, ino);
    if (error_is(error, ERROR_SOURCE_CHANGED))
        listings_distrust(fs->listings, tree_parent(journal, ino));
    else
        error = error_recode(error, ERROR_PERMANENT);
    return error_wrap(journal_leave(journal, error), "read %s", path ?: "an unlinked file");
}

struct error *fs_read(struct handle *handle, void *buffer, size_t *size, int64_t offset)
{
    size_t wanted = *size;
    struct error *error = read_once(handle, buffer, size, offset);
    /* A writer may have sealed the next version in the meantime. */
    for (int attempt = 1; attempt < 8 && error_is(error, ERROR_VERSION_GONE); attempt++) {
        error_free(error);
        *size = wanted;
        error = read_once(handle, buffer, size, offset);
    }
    return !error || error_is(error, ERROR_INTERRUPTED) ? error : explain_read(handle, error);
}

bool fs_handle_has_written(struct handle *handle)
{
    LOCKED(&handle->file->files->lock);
    return handle->state != HANDLE_CLEAN;
}

bool fs_closer_matters(struct handle *handle)
{
    return (handle->witness && fs_handle_has_written(handle)) ||
           overwrite_is_undecided(handle->overwrite);
}

/* Returns whether the draft may revert. */
static bool show_witness(struct handle *handle, const struct closer *closer)
{
    LOCKED(&handle->file->files->lock);
    if (handle->state != HANDLE_CLEAN)
        witness_note_closer(handle->witness, closer);
    return witness_victim(handle->witness).pid;
}

void fs_note_closer(struct handle *handle, const struct closer *closer)
{
    overwrite_note_closer(handle->overwrite, &closer->actor, closer->fate);
    if (show_witness(handle, closer))
        reverts_prepare(handle->file->files->fs, handle->file->id);
}

/* With the lock. */
static bool is_of_other_writer(const struct handle *other, const struct handle *handle)
{
    return other->overwrite && other->opener.pid != handle->opener.pid;
}

/* The kernel sends a page through any handle that has been mapped, whoever has changed it. */
static void doubt_author_of_page(const struct handle *handle)
{
    struct file *file = handle->file;
    LOCKED(&file->files->lock);
    for (const GList *link = file->handles.head; link; link = link->next)
        if (is_of_other_writer(link->data, handle))
            file->finishers = SEVERAL_FINISHERS;
}

void fs_note_page(struct handle *handle, enum fate (*fate_of)(uint32_t pid))
{
    overwrite_note_page(handle->overwrite, fate_of);
    if (!handle->witness)
        return;
    doubt_author_of_page(handle);
    enum fate fate = fate_of(handle->opener.pid);
    if (fate_is_signal(fate))
        show_witness(handle, &(struct closer){handle->opener, .fate = fate});
}

/* If a crash comes before the seal ends, only checksums can prove the bytes. A draft that has none
 * goes to the disk now, while its writer can still be told of a failure. */
struct error *fs_flush(struct handle *handle)
{
    if (!fs_handle_has_written(handle))
        return NULL;
    AUTO_TURN *file = take_turn(handle->file);
    TRY(check_pages(file));
    if (file->draft)
        TRY(draft_flush(file->draft, false));
    LOCKED(&file->files->lock);
    if (handle->state == HANDLE_WRITING)
        handle->state = HANDLE_FLUSHED;
    return NULL;
}

/* With the lock, in the file's turn. */
static void give_up_draft(struct file *file, struct seal_request *request)
{
    for (GList *link = file->handles.head; link; link = link->next) {
        struct handle *handle = link->data;
        handle->state = HANDLE_CLEAN;
        witness_begin_anew(handle->witness);
    }
    file->finishers = 0;
    inodes_note_finished(file->files->fs->inodes, file->id);
    request->draft = g_steal_pointer(&file->draft);
    request->author = file->author;
    request->lacks_page = file->lacks_page;
    file->lacks_page = false;
}

static struct file *take_turn_if_open(struct files *files, int64_t ino)
{
    LOCKED(&files->lock);
    struct file *file = g_hash_table_lookup(files->by_id, KEY(ino));
    return file ? await_turn(file) : NULL;
}

/* The flush comes first, so that the queue, and so every other change, need not wait for it. */
static struct error *submit_draft(struct files *files, int64_t ino)
{
    AUTO_TURN *file = take_turn_if_open(files, ino);
    struct seals *seals = files->fs->seals;
    struct seal_request request = {0};
    TRY(file ? check_pages(file) : NULL);
    if (!file || !file->draft)
        return NULL;
    TRY(draft_flush(file->draft, true));
    pthread_mutex_lock(&files->lock);
    give_up_draft(file, &request);
    seals_submit(seals, seals_reserve(seals, ino), request);
    pthread_mutex_unlock(&files->lock);
    return NULL;
}

struct error *files_seal(struct files *files, int64_t ino)
{
    TRY(submit_draft(files, ino));
    seals_advance(files->fs->seals);
    TRY(seals_await(files->fs->seals));
    return inodes_take_loss(files->fs->inodes, ino) ? error_lost() : NULL;
}

static struct error *flush_draft(struct files *files, int64_t ino)
{
    AUTO_TURN *file = take_turn_if_open(files, ino);
    TRY(file ? check_pages(file) : NULL);
    return file && file->draft ? draft_flush(file->draft, true) : NULL;
}

struct error *files_check(struct files *files, int64_t ino)
{
    return flush_draft(files, ino) ?: seals_await(files->fs->seals);
}

static bool has_writing_handle(const struct file *file)
{
    for (const GList *link = file->handles.head; link; link = link->next)
        if (((const struct handle *)link->data)->state != HANDLE_CLEAN)
            return true;
    return false;
}

/* The kernel would go on appending at the draft's size. And others may be about to write a new
 * file, or wait for their lock on an empty one. */
static bool is_relied_on(const struct handle *released)
{
    const struct file *file = released->file;
    struct inode_use use = inodes_use(file->files->fs->inodes, file->id);
    for (const GList *link = file->handles.head; link; link = link->next) {
        const struct handle *other = link->data;
        if (is_of_other_writer(other, released) && (other->appends || use.unborn))
            return true;
        if (other->opener.pid != released->opener.pid && use.unborn && use.size == 0)
            return true;
    }
    return false;
}

/* With the lock, in the file's turn. A draft reverts only if all who have written to it were
 * killed before they had finished. */
static struct revert decide_on_revert(const struct handle *handle)
{
    const struct file *file = handle->file;
    struct actor victim = witness_victim(handle->witness);
    if (!victim.pid || !file->draft || !finishers_are_only(file->finishers, victim.pid) ||
        is_relied_on(handle))
        return (struct revert){0};
    reverts_begin(file->files->fs, file->id);
    return (struct revert){victim, file->former_mtime};
}

/* The last handle that has written to the draft takes it along. */
static void submit_release(const struct handle *handle, struct seal *seal)
{
    struct file *file = handle->file;
    struct seal_request request = {.overwrite = handle->overwrite};
    if (handle->state != HANDLE_CLEAN && !has_writing_handle(file)) {
        await_turn(file);
        request.revert = decide_on_revert(handle);
        give_up_draft(file, &request);
        file->served++;
        pthread_cond_broadcast(&file->files->turned);
    } else if (handle->state != HANDLE_CLEAN && !witness_victim(handle->witness).pid) {
        file->finishers = finishers_add(file->finishers, witness_finishers(handle->witness));
    }
    seals_submit(file->files->fs->seals, seal, request);
}

static void handle_free(struct handle *handle)
{
    witness_free(handle->witness);
    g_free(handle);
}

void fs_release(struct handle *handle)
{
    struct file *file = handle->file;
    const struct fs *fs = file->files->fs;
    pthread_mutex_lock(&fs->files->lock);
    g_queue_remove(&file->handles, handle);
    struct seal *seal = handle->overwrite ? seals_reserve(fs->seals, file->id) : NULL;
    inodes_let_go(fs->inodes, file->id, seal != NULL);
    if (seal)
        submit_release(handle, seal);
    forget_if_unused(file);
    pthread_mutex_unlock(&fs->files->lock);
    handle_free(handle);
    if (seal)
        seals_advance(fs->seals);
}

/* No other thread uses a handle any more. */
static GPtrArray *all_handles(const struct files *files)
{
    GPtrArray *handles = g_ptr_array_new();
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, files->by_id);
    for (void *file; g_hash_table_iter_next(&iterator, NULL, &file);)
        for (GList *link = ((struct file *)file)->handles.head; link; link = link->next)
            g_ptr_array_add(handles, link->data);
    return handles;
}

void fs_release_closed(const struct fs *fs)
{
    g_autoptr(GPtrArray) handles = all_handles(fs->files);
    FOR_EACH(struct handle, handle, handles)
        if (handle->state != HANDLE_WRITING)
            fs_release(handle);
}

unsigned files_abandon_all(struct files *files)
{
    unsigned interrupted = 0;
    g_autoptr(GPtrArray) handles = all_handles(files);
    FOR_EACH(struct handle, handle, handles) {
        struct draft *draft = g_steal_pointer(&handle->file->draft);
        if (draft)
            draft_discard(draft, true);
        interrupted += draft != NULL;
        if (handle->overwrite)
            overwrite_abandon(g_steal_pointer(&handle->overwrite));
        g_queue_remove(&handle->file->handles, handle);
        handle_free(handle);
    }
    g_hash_table_remove_all(files->by_id);
    return interrupted;
}
