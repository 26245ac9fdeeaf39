#include "tree/inodes.h"

#include "base/clock.h"
#include "base/scope.h"

#define GENERATION_SHIFT 54
#define GENERATIONS 512
#define FIRST_COPY (2 * FIRST_FOUND_ID)

struct inodes {
    pthread_mutex_t lock;
    GHashTable *lookups;     /* number to count */
    GHashTable *uses;        /* number to struct inode_use */
    GHashTable *generations; /* number to generation */
    GHashTable *copies;      /* old id to the number of its copy */
    GHashTable *losses;      /* a set of numbers */
    GHashTable *vanished;    /* the same, of those that are looked up */
    int64_t last_copy;
};

static int64_t table_get(GHashTable *table, int64_t key)
{
    return (int64_t)GPOINTER_TO_SIZE(g_hash_table_lookup(table, KEY(key)));
}

struct inodes *inodes_new(void)
{
    struct inodes *inodes = g_new(struct inodes, 1);
    *inodes = (struct inodes){.lock = PTHREAD_MUTEX_INITIALIZER,
                              .lookups = g_hash_table_new(NULL, NULL),
                              .uses = g_hash_table_new_full(NULL, NULL, NULL, g_free),
                              .generations = g_hash_table_new(NULL, NULL),
                              .copies = g_hash_table_new(NULL, NULL),
                              .losses = g_hash_table_new(NULL, NULL),
                              .vanished = g_hash_table_new(NULL, NULL),
                              .last_copy = FIRST_COPY};
    return inodes;
}

void inodes_free(struct inodes *inodes)
{
    g_hash_table_unref(inodes->lookups);
    g_hash_table_unref(inodes->uses);
    g_hash_table_unref(inodes->generations);
    g_hash_table_unref(inodes->copies);
    g_hash_table_unref(inodes->losses);
    g_hash_table_unref(inodes->vanished);
    g_free(inodes);
}

int64_t inodes_shown_number(int64_t id)
{
    return id & ((INT64_C(1) << GENERATION_SHIFT) - 1);
}

static int64_t number_of(const struct inodes *inodes, int64_t id)
{
    return table_get(inodes->copies, id) ?: inodes_shown_number(id);
}

static int64_t id_of(const struct inodes *inodes, int64_t ino)
{
    return ino | table_get(inodes->generations, ino) << GENERATION_SHIFT;
}

static struct inode_use *use_of(const struct inodes *inodes, int64_t ino)
{
    return g_hash_table_lookup(inodes->uses, KEY(ino));
}

int64_t inodes_number(struct inodes *inodes, int64_t id)
{
    LOCKED(&inodes->lock);
    return number_of(inodes, id);
}

int64_t inodes_describe(struct inodes *inodes, struct node *node)
{
    LOCKED(&inodes->lock);
    const struct inode_use *use = use_of(inodes, node->ino);
    if (use && use->unsealed) {
        node->size = use->size;
        node->mtime = use->mtime;
        node->ctime = MAX(node->ctime, use->ctime);
    }
    return id_of(inodes, node->ino);
}

void inodes_count_lookup(struct inodes *inodes, int64_t ino)
{
    LOCKED(&inodes->lock);
    g_hash_table_insert(inodes->lookups, KEY(ino), KEY(table_get(inodes->lookups, ino) + 1));
}

bool inodes_forget(struct inodes *inodes, int64_t id, uint64_t lookups)
{
    LOCKED(&inodes->lock);
    int64_t ino = number_of(inodes, id), left = table_get(inodes->lookups, ino) - (int64_t)lookups;
    if (left > 0) {
        g_hash_table_insert(inodes->lookups, KEY(ino), KEY(left));
        return false;
    }
    g_hash_table_remove(inodes->lookups, KEY(ino));
    g_hash_table_remove(inodes->vanished, KEY(ino));
    g_hash_table_remove(inodes->copies, KEY(id));
    return true;
}

void inodes_forget_all(struct inodes *inodes)
{
    LOCKED(&inodes->lock);
    g_hash_table_remove_all(inodes->lookups);
}

bool inodes_is_looked_up(struct inodes *inodes, int64_t ino)
{
    LOCKED(&inodes->lock);
    return ino == ROOT_INO || g_hash_table_contains(inodes->lookups, KEY(ino));
}

void inodes_note_vanished(struct inodes *inodes, int64_t ino)
{
    LOCKED(&inodes->lock);
    if (g_hash_table_contains(inodes->lookups, KEY(ino)))
        g_hash_table_add(inodes->vanished, KEY(ino));
}

bool inodes_has_vanished(struct inodes *inodes, int64_t ino)
{
    LOCKED(&inodes->lock);
    return g_hash_table_contains(inodes->vanished, KEY(ino));
}

int64_t inodes_new_copy_number(struct inodes *inodes)
{
    LOCKED(&inodes->lock);
    return ++inodes->last_copy;
}

void inodes_renew_id(struct inodes *inodes, int64_t ino, int64_t copy)
{
    LOCKED(&inodes->lock);
    void *lookups;
    if (!g_hash_table_steal_extended(inodes->lookups, KEY(ino), NULL, &lookups))
        return;
    g_hash_table_insert(inodes->lookups, KEY(copy), lookups);
    g_hash_table_insert(inodes->copies, KEY(id_of(inodes, ino)), KEY(copy));
    g_hash_table_insert(inodes->generations, KEY(ino),
                        KEY((table_get(inodes->generations, ino) + 1) % GENERATIONS));
}

struct inode_use inodes_use(struct inodes *inodes, int64_t ino)
{
    LOCKED(&inodes->lock);
    const struct inode_use *use = use_of(inodes, ino);
    return use ? *use : (struct inode_use){0};
}

void inodes_hold(struct inodes *inodes, int64_t ino, bool writer)
{
    LOCKED(&inodes->lock);
    struct inode_use *use = use_of(inodes, ino);
    if (!use)
        g_hash_table_insert(inodes->uses, KEY(ino), use = g_new0(struct inode_use, 1));
    use->holders++;
    use->writers += writer;
}

void inodes_let_go(struct inodes *inodes, int64_t ino, bool writer)
{
    LOCKED(&inodes->lock);
    struct inode_use *use = use_of(inodes, ino);
    use->writers -= writer;
    if (--use->holders == 0)
        g_hash_table_remove(inodes->uses, KEY(ino));
}

static GArray *select_inodes(struct inodes *inodes, bool with_idle_writers)
{
    GArray *found = g_array_new(FALSE, FALSE, sizeof(int64_t));
    LOCKED(&inodes->lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, inodes->uses);
    for (void *key, *value; g_hash_table_iter_next(&iterator, &key, &value);) {
        const struct inode_use *use = value;
        int64_t ino = (int64_t)GPOINTER_TO_SIZE(key);
        if (use->unsealed || (with_idle_writers && use->writers))
            g_array_append_val(found, ino);
    }
    return found;
}

GArray *inodes_being_changed(struct inodes *inodes)
{
    return select_inodes(inodes, true);
}

unsigned inodes_count_unsealed(struct inodes *inodes)
{
    g_autoptr(GArray) unsealed = select_inodes(inodes, false);
    return unsealed->len;
}

/* Runs the next statement under the lock, if the inode is held. */
#define IF_HELD(use, inodes, ino)                                                                  \
    LOCKED(&(inodes)->lock);                                                                       \
    struct inode_use *use = use_of(inodes, ino);                                                   \
    if (use)

void inodes_begin_draft(struct inodes *inodes, const struct node *node)
{
    IF_HELD(use, inodes, node->ino)
    {
        use->unsealed = true;
        use->had_content = node->size > 0;
        use->killed = false;
        use->unborn = node_is_unborn(node);
        use->size = node->size;
        use->mtime = node->mtime;
        use->ctime = node->ctime;
    }
}

void inodes_note_kill(struct inodes *inodes, int64_t ino)
{
    IF_HELD(use, inodes, ino)
    use->killed = true;
}

void inodes_note_write(struct inodes *inodes, int64_t ino, int64_t size)
{
    IF_HELD(use, inodes, ino)
    {
        use->size = size;
        use->mtime = use->ctime = clock_wall();
    }
}

void inodes_note_finished(struct inodes *inodes, int64_t ino)
{
    IF_HELD(use, inodes, ino)
    use->unborn = false;
}

void inodes_note_mtime(struct inodes *inodes, int64_t ino, int64_t mtime)
{
    IF_HELD(use, inodes, ino)
    use->mtime = mtime;
}

void inodes_note_privileges(struct inodes *inodes, int64_t ino)
{
    IF_HELD(use, inodes, ino)
    use->privileged = true;
}

void inodes_note_loss(struct inodes *inodes, int64_t ino)
{
    IF_HELD(use, inodes, ino)
    g_hash_table_add(inodes->losses, KEY(ino));
}

bool inodes_take_loss(struct inodes *inodes, int64_t ino)
{
    LOCKED(&inodes->lock);
    return g_hash_table_remove(inodes->losses, KEY(ino));
}

bool inodes_end_draft(struct inodes *inodes, int64_t ino)
{
    IF_HELD(use, inodes, ino)
    use->unsealed = use->unborn = false;
    return g_hash_table_contains(inodes->losses, KEY(ino));
}
