#include "fs/overwrite.h"

#include <signal.h>
#include <string.h>

#include "base/log.h"
#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/clones.h"
#include "journal/rescues.h"

/* Where no writer can be seen, every file would otherwise keep all its contents. */
#define BETWEEN_DOUBTS (3600 * SECOND)

#define KILLED "its writer was killed; the content from before " RESCUE_KEPT_FOR
#define KILLED_AGAIN "its writer was killed again; the content from before the first time is kept"
#define DISPLACED "what a restore has replaced " RESCUE_KEPT_FOR
#define LEFT_BY_KILLED "what an earlier killed writer had left " RESCUE_KEPT_FOR

#define DOUBTS 512

struct overwrites {
    const struct fs *fs;
    pthread_mutex_t lock;
    GHashTable *by_inode; /* to the first of its struct overwrite */
    struct doubt {
        int64_t ino, time; /* at which its content was last kept without evidence of a kill */
    } doubts[DOUBTS];
};

/* The lock guards all of it. */
struct overwrite {
    struct overwrites *all;
    struct overwrite *next; /* of the same inode */
    int64_t ino;
    struct actor opener;
    bool began, emptied;
    int64_t intact;         /* the file's size before the handle's first change */
    struct rescue content;  /* pinned; without a version while nothing is replaced */
    uint32_t latest_writer; /* a pid */
    bool mapped;            /* its latest change came through a mapping, whose end was not seen */
    bool unseen;            /* somebody has closed it who could not be looked at */
    bool heir_killed;       /* a process that had only inherited it */
    struct actor heir;      /* that process, unless others have written since */
    struct actor victim;    /* its report waits to see whether the draft reverts */
    bool reported;
    enum fate (*_Atomic fate_of)(uint32_t pid); /* once a page has come through a mapping */
};

struct overwrites *overwrites_new(const struct fs *fs)
{
    return NEW(struct overwrites, .fs = fs, .lock = PTHREAD_MUTEX_INITIALIZER,
               .by_inode = g_hash_table_new(NULL, NULL));
}

void overwrites_free(struct overwrites *all)
{
    g_hash_table_unref(all->by_inode);
    g_free(all);
}

static struct overwrite *first_of(const struct overwrites *all, int64_t ino)
{
    return g_hash_table_lookup(all->by_inode, KEY(ino));
}

struct overwrite *overwrite_begin(struct overwrites *all, int64_t ino, const struct actor *opener)
{
    LOCKED(&all->lock);
    struct overwrite *self = NEW(struct overwrite, all, first_of(all, ino), ino, .opener = *opener);
    g_hash_table_insert(all->by_inode, KEY(ino), self);
    return self;
}

void overwrite_abandon(struct overwrite *self)
{
    struct overwrites *all = self->all;
    LOCKED(&all->lock);
    struct overwrite *first = first_of(all, self->ino), **link = &first;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    if (first)
        g_hash_table_insert(all->by_inode, KEY(self->ino), first);
    else
        g_hash_table_remove(all->by_inode, KEY(self->ino));
    g_free(self);
}

static struct rescue content_of(const struct node *node)
{
    return (struct rescue){
        .ino = node->ino, .version = node->version, .size = node->size, .mtime = node->mtime};
}

static struct error *pin_if_replaced(struct overwrite *self, int64_t offset)
{
    struct journal *journal = self->all->fs->journal;
    if (self->content.version || (self->began && offset >= self->intact))
        return NULL;
    struct node node;
    journal_enter_briefly(journal);
    struct error *error = node_load(journal, self->ino, &node);
    int64_t intact = self->began ? self->intact : node.size;
    bool replaces = offset < MIN(intact, node.size);
    if (replaces)
        reference_take(journal, REFERENCE_HANDLE, (intptr_t)self, node.version);
    TRY(journal_leave(journal, error));
    self->intact = intact;
    self->began = true;
    if (replaces)
        self->content = content_of(&node);
    return NULL;
}

static struct error *note_change(struct overwrite *self, uint32_t pid, int64_t offset)
{
    self->latest_writer = pid;
    self->heir = (struct actor){0};
    self->began = self->began || !inodes_use(self->all->fs->inodes, self->ino).had_content;
    return pin_if_replaced(self, offset);
}

struct error *overwrite_note(struct overwrite *self, uint32_t pid, int64_t offset, bool truncates)
{
    LOCKED(&self->all->lock);
    TRY(note_change(self, pid, offset));
    if (!truncates)
        return NULL;
    self->emptied |= offset == 0;
    /* A process may cut a file by name or through one descriptor, and write through another. */
    for (struct overwrite *peer = first_of(self->all, self->ino); peer; peer = peer->next)
        if (peer->opener.pid == pid)
            TRY(pin_if_replaced(peer, offset));
    return NULL;
}

bool is_word_of_death(const char *data, size_t size)
{
    g_autofree char *text = size < 64 ? g_strndup(data, size) : NULL;
    static const char *const endings[] = {"", "\n", " (core dumped)", " (core dumped)\n", NULL};
    for (int number = 1; text && number <= SIGSYS; number++) {
        const char *word = strsignal(number);
        if (g_str_has_prefix(text, word) && g_strv_contains(endings, text + strlen(word)))
            return true;
    }
    return false;
}

struct error *overwrite_note_write(struct overwrite *self, uint32_t pid, int64_t offset,
                                   const void *data, size_t size)
{
    LOCKED(&self->all->lock);
    struct actor heir = self->heir;
    struct error *error = note_change(self, pid, offset);
    if (heir.pid && is_word_of_death(data, size))
        self->heir = heir;
    return error;
}

/* A pin would neither outlast a crash, nor let content that has no name leave a full cache. */
struct error *overwrites_outlast_seal(struct overwrites *all, int64_t ino)
{
    struct journal *journal = all->fs->journal;
    LOCKED(&all->lock);
    for (struct overwrite *peer = first_of(all, ino); peer; peer = peer->next) {
        struct rescue *content = &peer->content;
        if (!content->version || content->id)
            continue;
        journal_enter(journal);
        int64_t id = rescue_put(journal, content);
        TRY(journal_leave(journal, NULL));
        content->id = id;
    }
    return NULL;
}

/* Whoever starts anew on what a killed run has left still wants the content from before both. */
static void tell_of_kill(struct journal *journal, const struct overwrite *self,
                         const struct actor *killed)
{
    int64_t ino = self->content.ino, version = self->content.version;
    int64_t first = self->emptied ? rescued_before(journal, ino, version) : 0;
    if (first) {
        rescue_renew(journal, ino, first);
        rescue_tell(journal, killed, ino, version, false, LEFT_BY_KILLED);
    }
    rescue_tell(journal, killed, ino, first ?: version, true, first ? KILLED_AGAIN : KILLED);
}

static void keep(struct journal *journal, struct rescue rescue)
{
    rescue.until = rescue_end();
    rescue_put(journal, &rescue);
    if (!rescue.clone)
        commit_request(journal);
}

void overwrite_by_restore(struct journal *journal, const struct actor *actor,
                          const struct node *node)
{
    if (!node->version || node->size == 0)
        return;
    keep(journal, content_of(node));
    rescue_tell(journal, actor, node->ino, node->version, false, DISPLACED);
}

/* What a clone's commit will replace is the original's content, whatever the clone had since. */
static void keep_for_clone(struct journal *journal, const struct node *node)
{
    struct clone_origin first;
    struct node original;
    if (!clone_origin_get(journal, node->ino, &first) ||
        !node_get(journal, first.origin, &original) || original.size == 0)
        return;
    struct rescue rescue = content_of(&original);
    rescue.ino = node->ino;
    rescue.clone = node->tx;
    keep(journal, rescue);
}

void overwrites_follow_merge(struct journal *journal, int64_t clone)
{
    g_autoptr(GArray) rescues = rescues_of(journal, clone);
    for (unsigned i = 0; i < rescues->len; i++) {
        struct rescue rescue = g_array_index(rescues, struct rescue, i);
        struct node node;
        if (!node_get(journal, rescue.ino, &node) || node.tx)
            continue;
        rescue.clone = 0;
        keep(journal, rescue);
        rescue_tell(journal, NULL, rescue.ino, rescue.version, true, KILLED);
    }
}

enum evidence { EVIDENCE_AWAITED, EVIDENCE_MISSING, EVIDENCE_OF_KILL };

/* With the journal's lock. A file without a name was given up with all its contents. */
static void keep_and_tell(struct journal *journal, const struct overwrite *self,
                          enum evidence evidence, const struct actor *actor)
{
    struct rescue content = self->content;
    struct node node;
    g_autofree char *path = event_path_of(journal, self->ino);
    if (!path || !node_get(journal, self->ino, &node))
        return;
    if (node.tx) {
        if (evidence == EVIDENCE_OF_KILL)
            keep_for_clone(journal, &node);
        return;
    }
    content.id = 0;
    keep(journal, content);
    if (evidence == EVIDENCE_OF_KILL) {
        log_say(LOG_WARNING, "%s: " KILLED, path);
        tell_of_kill(journal, self, actor);
    } else if (evidence == EVIDENCE_MISSING) {
        log_say(LOG_NOTICE, "%s: " RESCUE_UNPROVEN, path);
        rescue_tell(journal, actor, node.ino, content.version, false, RESCUE_UNPROVEN);
    }
}

static struct error *rescue(const struct overwrite *self, enum evidence evidence,
                            const struct actor *actor)
{
    const struct fs *fs = self->all->fs;
    if (tree_is_frozen(fs->tree))
        return NULL;
    journal_enter(fs->journal);
    keep_and_tell(fs->journal, self, evidence, actor);
    return error_wrap(journal_leave(fs->journal, NULL), "keep what a killed writer has replaced");
}

/* Damage that was fsynced survives a power cut, and so must the word of it. Without the lock. */
static void flush_if(const struct overwrites *all, bool needed)
{
    if (needed)
        log_error(LOG_ERR, content_flush(all->fs->content));
}

/* Returns whether that needs a flush, as do the next few. */
static bool report_kill(struct overwrite *self, const struct actor *killed)
{
    struct error *error = rescue(self, EVIDENCE_OF_KILL, killed);
    if (error) {
        log_error(LOG_ERR, error);
        self->heir_killed = true; /* so that the release tries again */
        self->heir = *killed;
        return false;
    }
    inodes_note_kill(self->all->fs->inodes, self->ino);
    for (struct overwrite *peer = first_of(self->all, self->ino); peer; peer = peer->next)
        peer->reported |= peer->content.version == self->content.version;
    return self->content.id;
}

/* Until a seal replaces the content, a revert may leave it in place. */
static bool may_revert(const struct overwrite *self)
{
    return self->all->fs->reverts && !self->content.id;
}

static bool note_kill(struct overwrite *self, const struct actor *killed)
{
    if (!may_revert(self))
        return report_kill(self, killed);
    self->victim = *killed;
    return false;
}

static bool is_undecided(const struct overwrite *self)
{
    return self->content.version && !self->reported;
}

bool overwrite_is_undecided(struct overwrite *self)
{
    if (!self)
        return false;
    LOCKED(&self->all->lock);
    return is_undecided(self);
}

static bool note_closer(struct overwrite *self, const struct actor *closer, enum fate fate)
{
    LOCKED(&self->all->lock);
    self->mapped = false;
    self->unseen |= fate == FATE_UNSEEN;
    if (!fate_is_signal(fate) || !is_undecided(self))
        return false;
    if (closer->pid == self->opener.pid || closer->pid == self->latest_writer)
        return note_kill(self, closer);
    if (fate == FATE_BROKEN_PIPE)
        return false;
    /* Either it was to write the file, or it was a helper of one who will go on. */
    if (!self->heir_killed && !may_revert(self))
        log_error(LOG_ERR, rescue(self, EVIDENCE_AWAITED, closer));
    self->heir_killed = true;
    self->heir = *closer;
    return self->content.id;
}

void overwrite_note_closer(struct overwrite *self, const struct actor *closer, enum fate fate)
{
    flush_if(self->all, note_closer(self, closer, fate));
}

static bool watch_mapping(struct overwrite *self, bool wrote)
{
    LOCKED(&self->all->lock);
    if (!is_undecided(self) || !(wrote || self->mapped))
        return false;
    enum fate fate = self->fate_of(self->opener.pid);
    self->mapped = fate == FATE_UNSEEN || (wrote && fate == FATE_ALIVE);
    return fate_is_signal(fate) && note_kill(self, &self->opener);
}

void overwrite_note_page(struct overwrite *self, enum fate (*fate_of)(uint32_t pid))
{
    self->fate_of = fate_of;
    flush_if(self->all, watch_mapping(self, true));
}

/* Nearly every rewrite that is cut short leaves less than there was. */
static struct error *check_doubt(const struct overwrite *self, bool *doubtful)
{
    const struct doubt *last = &self->all->doubts[self->ino % DOUBTS];
    struct node node;
    if ((!self->mapped && !self->unseen) ||
        (last->ino == self->ino && clock_steady() - last->time < BETWEEN_DOUBTS))
        return NULL;
    TRY(tree_read_node(self->all->fs->tree, self->ino, &node));
    *doubtful = self->mapped || node.size < self->content.size;
    return NULL;
}

static struct error *decide(struct overwrite *self)
{
    bool doubtful = false;
    if (self->heir.pid)
        return rescue(self, EVIDENCE_OF_KILL, &self->heir);
    if (!self->heir_killed)
        TRY(check_doubt(self, &doubtful));
    if (self->heir_killed || doubtful)
        TRY(rescue(self, EVIDENCE_MISSING, &self->opener));
    if (doubtful)
        self->all->doubts[self->ino % DOUBTS] = (struct doubt){self->ino, clock_steady()};
    return NULL;
}

static struct error *unpin(struct overwrite *self, bool reverts, bool *needs_flush)
{
    const struct fs *fs = self->all->fs;
    LOCKED(&self->all->lock);
    if (!self->content.version)
        return NULL;
    self->reported |= reverts && may_revert(self);
    if (!self->reported && self->victim.pid)
        *needs_flush |= report_kill(self, &self->victim);
    if (!self->reported) {
        TRY(decide(self));
        *needs_flush |= self->content.id && (self->heir_killed || self->mapped || self->unseen);
    }
    self->reported = true;
    journal_enter_briefly(fs->journal);
    if (self->content.id)
        rescue_delete(fs->journal, self->content.id);
    references_drop(fs->journal, REFERENCE_HANDLE, (intptr_t)self);
    return journal_leave(fs->journal, NULL);
}

struct error *overwrite_end(struct overwrite *self, bool reverts)
{
    bool needs_flush = watch_mapping(self, false);
    TRY(unpin(self, reverts, &needs_flush));
    flush_if(self->all, needs_flush);
    overwrite_abandon(self);
    return NULL;
}
