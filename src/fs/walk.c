/* Fetches ahead of a program that reads a whole tree, such as cp, tar or rsync.
 *
 * One opened file proves nothing. A few that need the store, in a short time, start a walk: the
 * rest of the directory is fetched, and then the directories around it. What is fetched but never
 * opened stays within an allowance, which every further open tops up. */
#include "base/log.h"
#include "fs/internal.h"

#define OPENS_FOR_A_WALK 3
#define WALK_TIMEOUT (5 * SECOND)
#define FILES_PER_OPEN 64
#define MAX_FILES_AHEAD 2048
#define MAX_DIRECTORIES_AHEAD 256
#define MAX_BYTES_AHEAD (64 * MIB)

static void queue_directory(struct walk *walk, int64_t directory, bool first)
{
    if (directory && g_hash_table_add(walk->seen, KEY(directory)))
        (first ? g_queue_push_head : g_queue_push_tail)(&walk->directories, KEY(directory));
}

void walk_reset(struct walk *walk)
{
    g_queue_clear(&walk->directories);
    g_clear_pointer(&walk->after, g_free);
    g_hash_table_remove_all(walk->seen);
    g_hash_table_remove_all(walk->ahead);
    walk->opens = walk->current = walk->bytes_ahead = walk->allowance = 0;
}

static bool has_room(struct fs *fs)
{
    const struct walk *walk = &fs->walk;
    return walk->allowance > 0 && g_hash_table_size(walk->ahead) < MAX_FILES_AHEAD &&
           walk->bytes_ahead < MIN(MAX_BYTES_AHEAD, content_usage(fs->content).limit / 8);
}

/* Takes the first queued directory that is listed; the others are being listed. */
static bool enter_next_directory(struct fs *fs)
{
    struct walk *walk = &fs->walk;
    for (GList *link = walk->directories.head; link; link = link->next) {
        struct node node;
        int64_t directory = (int64_t)GPOINTER_TO_SIZE(link->data);
        if (node_get(fs->journal, directory, &node) && !node.listed)
            continue;
        g_queue_delete_link(&walk->directories, link);
        walk->current = directory;
        walk->after = g_strdup("");
        return true;
    }
    return false;
}

static void consider(struct fs *fs, const struct entry *entry, GArray *versions)
{
    struct walk *walk = &fs->walk;
    struct node node;
    if (entry->ino == CLONES_INO || !node_get(fs->journal, entry->ino, &node))
        return;
    if (S_ISDIR(node.mode) && walk->directories.length < MAX_DIRECTORIES_AHEAD) {
        queue_directory(walk, node.ino, false);
        listing_prefetch(fs, node.ino);
    } else if (node.version && node.size > 0) {
        int64_t bytes = MIN(node.size, BLOCK_SIZE);
        g_hash_table_insert(walk->ahead, KEY(node.version), KEY(bytes));
        walk->bytes_ahead += bytes;
        walk->allowance--;
        g_array_append_val(versions, node.version);
    }
}

/* Leaves the journal, and fetches as far ahead as the allowance goes. */
static void leave_and_advance(struct fs *fs)
{
    struct walk *walk = &fs->walk;
    g_autoptr(GArray) versions = g_array_new(FALSE, FALSE, sizeof(int64_t));
    while (has_room(fs) && (walk->after || enter_next_directory(fs))) {
        g_autofree char *after = g_steal_pointer(&walk->after);
        g_autoptr(GPtrArray) entries = entries_in(fs->journal, walk->current, after, 8);
        FOR_EACH(struct entry, entry, entries)
            consider(fs, entry, versions);
        if (entries->len > 0)
            walk->after = g_strdup(((struct entry *)entries->pdata[entries->len - 1])->name);
    }
    AUTO_ERROR *error = journal_leave(fs->journal, NULL);
    for (unsigned i = 0; i < versions->len && !error; i++)
        content_prefetch(fs->content, g_array_index(versions, int64_t, i), BLOCK_SIZE);
}

/* The walk follows its reader into a directory that it has not got to yet. */
static void follow_reader(struct fs *fs, int64_t directory)
{
    struct walk *walk = &fs->walk;
    if (g_queue_remove(&walk->directories, KEY(directory)))
        g_queue_push_head(&walk->directories, KEY(directory));
    queue_directory(walk, directory, true);
    /* Siblings come only once the reader has shown that it reads directories, or many files. */
    int64_t parent = tree_parent(fs->journal, directory);
    if (parent == walk->last_read_parent || walk->opens > 8 * OPENS_FOR_A_WALK)
        queue_directory(walk, parent, false);
}

void walk_note_open(struct fs *fs, int64_t ino, int64_t version)
{
    struct walk *walk = &fs->walk;
    enum content_location location = CONTENT_MIXED;
    log_error(LOG_DEBUG, content_locate(fs->content, version, &location));
    bool remote = location == CONTENT_REMOTE;
    int64_t now = clock_steady();
    void *bytes = NULL;
    journal_enter(fs->journal);
    if (now - walk->time > WALK_TIMEOUT)
        walk_reset(walk);
    bool foreseen = g_hash_table_steal_extended(walk->ahead, KEY(version), NULL, &bytes);
    walk->bytes_ahead -= (int64_t)GPOINTER_TO_SIZE(bytes);
    if (remote || foreseen) {
        walk->time = now;
        if (++walk->opens >= OPENS_FOR_A_WALK) {
            walk->allowance = MIN(walk->allowance + FILES_PER_OPEN, MAX_FILES_AHEAD);
            follow_reader(fs, tree_parent(fs->journal, ino));
        }
    }
    leave_and_advance(fs);
}

void walk_note_listed(struct fs *fs)
{
    journal_enter(fs->journal);
    if (clock_steady() - fs->walk.time > WALK_TIMEOUT)
        walk_reset(&fs->walk);
    leave_and_advance(fs);
}

void walk_note_reading(struct fs *fs, int64_t directory)
{
    int64_t parent = tree_parent(fs->journal, directory);
    if (parent == fs->walk.last_read)
        fs->walk.last_read_parent = parent;
    fs->walk.last_read = directory;
}
