#include "fs/killed.h"

#include <signal.h>

#include "base/log.h"
#include "fs/internal.h"

/* Where no writer can be seen, every file would otherwise keep all its contents. */
#define BETWEEN_DOUBTS (3600 * SECOND)

#define KILLED "its writer was killed; the content from before " RESCUE_KEPT_FOR
#define KILLED_AGAIN "its writer was killed again; the content from before the first time is kept"
#define DISPLACED "what a restore has replaced " RESCUE_KEPT_FOR
#define LEFT_BY_KILLED "what an earlier killed writer had left " RESCUE_KEPT_FOR

static struct rescue content_of(const struct node *node)
{
    return (struct rescue){
        .ino = node->ino, .version = node->version, .size = node->size, .mtime = node->mtime};
}

static void pin_if_replaced(struct handle *handle, int64_t offset)
{
    struct replacement *replacement = &handle->replacement;
    struct fs *fs = handle->file->fs;
    if (replacement->content.version || (replacement->began && offset >= replacement->intact))
        return;
    struct node node;
    journal_enter(fs->journal);
    node_get(fs->journal, handle->file->ino, &node);
    replacement->intact = replacement->began ? replacement->intact : node.size;
    replacement->began = true;
    if (offset < MIN(replacement->intact, node.size)) {
        replacement->content = content_of(&node);
        reference_take(fs->journal, REFERENCE_HANDLE, (intptr_t)handle, node.version);
    }
    error_free(journal_leave(fs->journal, NULL));
}

void replacement_note(struct handle *handle, int64_t offset, bool truncates)
{
    struct replacement *replacement = &handle->replacement;
    struct file *file = handle->file;
    replacement->latest_writer = file->author.pid;
    replacement->heir = (struct actor){0};
    replacement->emptied |= truncates && offset == 0;
    replacement->began |= !file->had_content;
    pin_if_replaced(handle, offset);
    /* A process may cut a file by name or through one descriptor, and write through another. */
    for (GList *link = file->handles.head; truncates && link; link = link->next) {
        struct handle *other = link->data;
        if (other->writable && other->opener.pid == file->author.pid)
            pin_if_replaced(other, offset);
    }
}

/* After `prog >file 2>&1`, dash says "Killed" in the file itself. */
static bool is_word_of_death(const char *data, size_t size)
{
    g_autofree char *text = size < 64 ? g_strndup(data, size) : NULL;
    for (int number = 1; text && number <= SIGSYS; number++)
        if (g_str_has_prefix(text, strsignal(number)))
            return true;
    return false;
}

void replacement_note_write(struct handle *handle, int64_t offset, const void *data, size_t size)
{
    struct actor heir = handle->replacement.heir;
    replacement_note(handle, offset, false);
    if (heir.pid && is_word_of_death(data, size))
        handle->replacement.heir = heir;
}

/* A pin would neither outlast a crash, nor let content that has no name leave a full cache. */
void replacement_outlast_seal(struct handle *handle)
{
    struct rescue *content = &handle->replacement.content;
    struct journal *journal = handle->file->fs->journal;
    if (!content->version || content->id)
        return;
    journal_enter(journal);
    int64_t id = rescue_put(journal, content);
    AUTO_ERROR *error = journal_leave(journal, NULL);
    content->id = error ? 0 : id;
}

static void tell(struct fs *fs, const struct actor *actor, int64_t ino, int64_t version,
                 struct event event)
{
    g_autofree char *path = event_path_of(fs, ino);
    event.path = path;
    emit(fs, actor, &(struct node){.ino = ino, .version = version}, event);
}

/* Whoever starts anew on what a killed run has left still wants the content from before both. */
static void tell_of_kill(struct fs *fs, const struct replacement *replacement,
                         const struct actor *killed)
{
    int64_t ino = replacement->content.ino, version = replacement->content.version;
    int64_t first = replacement->emptied ? rescued_before(fs->journal, ino, version) : 0;
    if (first) {
        rescue_renew(fs->journal, ino, first);
        tell(fs, killed, ino, version,
             (struct event){.op = RESCUE_QUIET, .detail = LEFT_BY_KILLED});
    }
    tell(fs, killed, ino, first ? first : version,
         (struct event){.op = RESCUE_NOTICE, .detail = first ? KILLED_AGAIN : KILLED});
}

static void keep(struct fs *fs, struct rescue rescue)
{
    rescue.until = rescue_end();
    rescue_put(fs->journal, &rescue);
    if (!rescue.clone)
        dirty_mark(fs->journal, ROOT_INO); /* so that a commit follows */
}

void replacement_by_restore(struct fs *fs, const struct actor *actor, const struct node *node)
{
    if (!node->version || node->size == 0)
        return;
    keep(fs, content_of(node));
    tell(fs, actor, node->ino, node->version,
         (struct event){.op = RESCUE_QUIET, .detail = DISPLACED});
}

/* What a clone's commit will replace is the original's content, whatever the clone had since. */
static void keep_for_clone(struct fs *fs, const struct node *node)
{
    struct clone_origin first;
    struct node original;
    if (!clone_origin_get(fs->journal, node->ino, &first) ||
        !node_get(fs->journal, first.origin, &original) || original.size == 0)
        return;
    struct rescue rescue = content_of(&original);
    rescue.ino = node->ino;
    rescue.clone = node->tx;
    keep(fs, rescue);
}

void replacements_follow_commit(struct fs *fs, int64_t clone)
{
    g_autoptr(GArray) rescues = rescues_of(fs->journal, clone);
    for (unsigned i = 0; i < rescues->len; i++) {
        struct rescue rescue = g_array_index(rescues, struct rescue, i);
        struct node node;
        if (!node_get(fs->journal, rescue.ino, &node) || node.tx)
            continue;
        rescue.clone = 0;
        keep(fs, rescue);
        tell(fs, NULL, rescue.ino, rescue.version,
             (struct event){.op = RESCUE_NOTICE, .detail = KILLED});
    }
}

enum evidence { EVIDENCE_AWAITED, EVIDENCE_MISSING, EVIDENCE_OF_KILL };

/* With the journal's lock. A file without a name was given up with all its contents. */
static void keep_and_tell(struct fs *fs, const struct replacement *replacement,
                          const struct node *node, enum evidence evidence,
                          const struct actor *actor)
{
    struct rescue content = replacement->content;
    g_autofree char *path = event_path_of(fs, node->ino);
    if (!path || fs->frozen)
        return;
    if (node->tx) {
        if (evidence == EVIDENCE_OF_KILL)
            keep_for_clone(fs, node);
        return;
    }
    content.id = 0;
    keep(fs, content);
    if (evidence == EVIDENCE_OF_KILL) {
        log_say(LOG_WARNING, "%s: " KILLED, path);
        tell_of_kill(fs, replacement, actor);
    } else if (evidence == EVIDENCE_MISSING) {
        log_say(LOG_NOTICE, "%s: " RESCUE_UNPROVEN, path);
        tell(fs, actor, node->ino, content.version,
             (struct event){.op = RESCUE_QUIET, .detail = RESCUE_UNPROVEN});
    }
}

static bool rescue(struct handle *handle, enum evidence evidence, const struct actor *actor)
{
    struct fs *fs = handle->file->fs;
    struct node node;
    journal_enter(fs->journal);
    node_get(fs->journal, handle->file->ino, &node);
    keep_and_tell(fs, &handle->replacement, &node, evidence, actor);
    struct error *error = journal_leave(fs->journal, NULL);
    bool done = !error;
    /* Damage that was fsynced survives a power cut, and so must the word of it. */
    if (done && handle->replacement.content.id)
        error = content_flush(fs->content);
    log_error(LOG_ERR, error_wrap(error, "keep what a killed writer has replaced"));
    return done;
}

static void report_kill(struct handle *handle, const struct actor *killed)
{
    if (!rescue(handle, EVIDENCE_OF_KILL, killed)) {
        handle->replacement.heir_killed = true; /* so that the release tries again */
        handle->replacement.heir = *killed;
        return;
    }
    handle->replacement.reported = true;
    handle->file->killed = handle->file->draft != NULL;
    for (GList *link = handle->file->handles.head; link; link = link->next) {
        struct replacement *other = &((struct handle *)link->data)->replacement;
        other->reported |= other->content.version == handle->replacement.content.version;
    }
}

static bool is_undecided(const struct replacement *replacement)
{
    return replacement->content.version && !replacement->reported;
}

bool fs_has_replaced(struct handle *handle)
{
    LOCKED(&handle->file->lock);
    return is_undecided(&handle->replacement);
}

void fs_note_closer(struct handle *handle, const struct actor *closer, enum fate fate)
{
    struct replacement *replacement = &handle->replacement;
    LOCKED(&handle->file->lock);
    replacement->mapped = false;
    replacement->unseen |= fate == FATE_UNSEEN;
    if (!fate_is_signal(fate) || !is_undecided(replacement))
        return;
    if (closer->pid == handle->opener.pid || closer->pid == replacement->latest_writer) {
        report_kill(handle, closer);
        return;
    }
    if (fate == FATE_BROKEN_PIPE)
        return;
    /* Either it was to write the file, or it was a helper of one who will go on. */
    if (!replacement->heir_killed)
        rescue(handle, EVIDENCE_AWAITED, closer);
    replacement->heir_killed = true;
    replacement->heir = *closer;
}

void fs_watch_mapping(struct handle *handle, bool wrote, enum fate (*fate_of)(uint32_t pid))
{
    struct replacement *replacement = &handle->replacement;
    LOCKED(&handle->file->lock);
    if (!is_undecided(replacement) || !(wrote || replacement->mapped))
        return;
    enum fate fate = fate_of(handle->opener.pid);
    replacement->mapped = fate == FATE_UNSEEN || (wrote && fate == FATE_ALIVE);
    if (fate_is_signal(fate))
        report_kill(handle, &handle->opener);
}

/* Nearly every rewrite that is cut short leaves less than there was. */
static bool has_shrunk(const struct handle *handle)
{
    const struct file *file = handle->file;
    struct node node;
    node_get(file->fs->journal, file->ino, &node);
    return (file->draft ? draft_size(file->draft) : node.size) < handle->replacement.content.size;
}

static bool is_doubtful(const struct handle *handle)
{
    const struct replacement *replacement = &handle->replacement;
    struct file *file = handle->file;
    struct unproven_kill *last = &file->fs->unproven_kills[file->ino % UNPROVEN_KILLS];
    if (!replacement->mapped && !replacement->unseen)
        return false;
    journal_enter(file->fs->journal);
    bool doubtful = (replacement->mapped || has_shrunk(handle)) &&
                    (last->ino != file->ino || clock_steady() - last->time >= BETWEEN_DOUBTS);
    if (doubtful)
        *last = (struct unproven_kill){file->ino, clock_steady()};
    error_free(journal_leave(file->fs->journal, NULL));
    return doubtful;
}

/* Returns false if the content is to be kept and only the pin can do so. */
static bool decide(struct handle *handle)
{
    const struct replacement *replacement = &handle->replacement;
    if (replacement->reported)
        return true;
    if (replacement->heir.pid)
        return rescue(handle, EVIDENCE_OF_KILL, &replacement->heir);
    if (replacement->heir_killed || is_doubtful(handle))
        return rescue(handle, EVIDENCE_MISSING, &handle->opener);
    return true;
}

void replacement_end(struct handle *handle)
{
    const struct rescue *content = &handle->replacement.content;
    struct fs *fs = handle->file->fs;
    if (!content->version || !decide(handle))
        return;
    journal_enter(fs->journal);
    references_drop(fs->journal, REFERENCE_HANDLE, (intptr_t)handle);
    if (content->id)
        rescue_delete(fs->journal, content->id);
    log_error(LOG_WARNING, journal_leave(fs->journal, NULL));
}
