/* The ids by which the kernel knows inodes, and how long it knows them.
 *
 * An id is the inode number, with one exception. The kernel has one page cache for each id, so on
 * a follower, a file that a commit changes gets a new id: its number with a generation in the high
 * bits. The old id leads to a ghost, an unlinked copy of the inode, and its readers never see a
 * mix of two contents. */
#include "fs/fading.h"
#include "fs/internal.h"

#define GENERATION_SHIFT 54
#define GENERATIONS 512
#define INO_MASK ((INT64_C(1) << GENERATION_SHIFT) - 1)
#define FIRST_GHOST (2 * FIRST_FOUND_ID)

static int64_t table_get(GHashTable *table, int64_t key)
{
    return (int64_t)GPOINTER_TO_SIZE(g_hash_table_lookup(table, KEY(key)));
}

int64_t id_to_ino(struct fs *fs, int64_t id)
{
    int64_t ghost = table_get(fs->ghosts, id);
    return ghost ? ghost : id & INO_MASK;
}

static int64_t ino_to_id(struct fs *fs, int64_t ino)
{
    return ino | table_get(fs->generations, ino) << GENERATION_SHIFT;
}

void entry_describe(struct fs *fs, const struct node *node, struct fs_entry *entry)
{
    *entry = (struct fs_entry){ino_to_id(fs, node->ino), *node};
    const struct file *file = file_find(fs, node->ino);
    if (file && file->draft) {
        entry->node.size = draft_size(file->draft);
        entry->node.mtime = file->mtime;
        entry->node.ctime = MAX(node->ctime, file->ctime);
    }
}

void entry_count(struct fs *fs, const struct fs_entry *entry)
{
    int64_t ino = entry->node.ino;
    g_hash_table_insert(fs->lookups, KEY(ino), KEY(table_get(fs->lookups, ino) + 1));
}

void fs_forget(struct fs *fs, int64_t id, uint64_t count)
{
    journal_enter(fs->journal);
    int64_t ino = id_to_ino(fs, id), left = table_get(fs->lookups, ino) - (int64_t)count;
    if (left > 0) {
        g_hash_table_insert(fs->lookups, KEY(ino), KEY(left));
    } else {
        g_hash_table_remove(fs->lookups, KEY(ino));
        g_hash_table_remove(fs->ghosts, KEY(id));
        listing_forget(fs, ino);
        fading_forget(fs, ino);
    }
    error_free(journal_leave(fs->journal, NULL));
}

struct error *fs_getattr(struct fs *fs, int64_t id, struct node *node)
{
    struct fs_entry entry;
    journal_enter(fs->journal);
    struct error *error = node_load(fs, id_to_ino(fs, id), node);
    entry_describe(fs, node, &entry);
    *node = entry.node;
    node->ino = id & INO_MASK;
    return journal_leave(fs->journal, error);
}

static void move_key(GHashTable *table, int64_t from, int64_t to)
{
    void *value;
    if (g_hash_table_steal_extended(table, KEY(from), NULL, &value))
        g_hash_table_insert(table, KEY(to), value);
}

static void leave_ghost(struct fs *fs, struct node node)
{
    int64_t ino = node.ino, generation = table_get(fs->generations, ino);
    node.ino = FIRST_GHOST + ++fs->ghost_count;
    node.nlink = 0;
    node_put(fs->journal, &node);
    /* Without its ACL, the mask in its mode would count as the group's rights. */
    g_autoptr(GPtrArray) xattrs = xattrs_of(fs->journal, ino);
    xattrs_replace(fs->journal, node.ino, xattrs);
    g_hash_table_insert(fs->ghosts, KEY(ino_to_id(fs, ino)), KEY(node.ino));
    g_hash_table_insert(fs->generations, KEY(ino), KEY((generation + 1) % GENERATIONS));
    move_key(fs->lookups, ino, node.ino);
    move_key(fs->files, ino, node.ino);
    struct file *file = file_find(fs, node.ino);
    if (file)
        file->ino = node.ino;
}

void ids_changing(void *context, int64_t ino, const char *name)
{
    struct fs *fs = context;
    struct node node;
    if (ino != ROOT_INO && !g_hash_table_contains(fs->lookups, KEY(ino)))
        return;
    node_get(fs->journal, ino, &node);
    /* Lookups wait for a directory's first listing, so the kernel knows no name in it before. */
    if (name && !node.listed)
        return;
    if (!name && fs->options.read_only && S_ISREG(node.mode)) {
        leave_ghost(fs, node);
        return;
    }
    if (!name)
        fading_note(fs, ino);
    if (fs->listener.stale)
        fs->listener.stale(fs->listener.context, ino, name);
}
