#include "tree/tree.h"

#include <errno.h>

#include "base/acl.h"
#include "base/clock.h"
#include "base/scope.h"

/* For a check that has read the old mode to get to its second question. FUSE does not tell. */
#define ACL_GRACE (200 * MILLISECOND)

/* What the running transaction changes behind the kernel's back. */
struct announcement {
    int64_t ino;
    char *name; /* in the directory `ino`, or NULL for the inode itself */
    bool had_acl, is_deleted;

    /* For a follower's regular file: as it was, and the number of its copy once it has one. */
    struct node *before;
    GPtrArray *xattrs;
    int64_t copy;
};

struct tree {
    struct journal *journal, *side;
    const struct store *store;
    struct inodes *inodes;
    struct stale *stale;
    bool read_only;
    atomic_bool frozen;

    /* Of the running transaction, and so under the journal's lock. */
    GArray *announcements;
    bool holds_side;

    pthread_mutex_t acls_lock; /* a leaf */
    GHashTable *interim_acls;  /* inode to the steady time since which it has one */
};

static bool has_acl(struct journal *journal, int64_t ino)
{
    g_autoptr(GBytes) acl = xattr_get(journal, ino, XATTR_ACL_ACCESS);
    return acl != NULL;
}

/* Whether the kernel knows the inode is asked only at the end: it may yet learn of it by the side
 * connection.
 */
static void note_change(void *context, int64_t ino, const char *name)
{
    struct tree *tree = context;
    struct node node;
    node_get(tree->journal, ino, &node);
    /* Lookups wait for a directory's first listing, so the kernel knows no name in it before. */
    if (name && !node.listed)
        return;
    struct announcement change = {.ino = ino, .name = g_strdup(name)};
    if (!name && tree->read_only && S_ISREG(node.mode)) {
        change.before = g_memdup2(&node, sizeof node);
        change.xattrs = xattrs_of(tree->journal, ino);
    } else if (!name) {
        change.had_acl = has_acl(tree->journal, ino);
    }
    g_array_append_val(tree->announcements, change);
}

static void announcement_clear(void *pointer)
{
    struct announcement *change = pointer;
    g_free(change->name);
    g_free(change->before);
    g_clear_pointer(&change->xattrs, g_ptr_array_unref);
}

static void hold_side(struct tree *tree)
{
    if (!tree->holds_side)
        journal_enter(tree->side);
    tree->holds_side = true;
}

static void copy_old_file(struct tree *tree, struct announcement *change)
{
    change->copy = change->before->ino = inodes_new_copy_number(tree->inodes);
    change->before->nlink = 0;
    node_put(tree->journal, change->before);
    /* Without its ACL, the mask in its mode would count as the group's rights. */
    xattrs_replace(tree->journal, change->copy, change->xattrs);
}

static bool is_deleted(struct journal *journal, int64_t ino)
{
    struct node node;
    return node_get(journal, ino, &node) && node.nlink == 0;
}

/* A reader of the side connection must not see these rows before the memory that goes with them. */
static void before_transaction_ends(void *context)
{
    struct tree *tree = context;
    for (unsigned i = 0; i < tree->announcements->len; i++) {
        struct announcement *change = &g_array_index(tree->announcements, struct announcement, i);
        change->is_deleted =
            !change->name && !tree->read_only && is_deleted(tree->journal, change->ino);
        if (change->before || change->had_acl)
            hold_side(tree);
        if (change->before && inodes_is_looked_up(tree->inodes, change->ino))
            copy_old_file(tree, change);
    }
}

static void tell_kernel(struct tree *tree, const struct announcement *change)
{
    if (change->had_acl) {
        int64_t now = clock_steady();
        LOCKED(&tree->acls_lock);
        g_hash_table_insert(tree->interim_acls, KEY(change->ino), g_memdup2(&now, sizeof now));
    }
    /* A follower's kernel caches no names. */
    if (!change->name || !tree->read_only)
        stale_add(tree->stale, change->ino, change->name);
}

/* The kernel also hears of a trial that was rolled back: see fs/atomic.h. */
static void conclude(void *context, bool committed)
{
    struct tree *tree = context;
    if (tree->announcements->len == 0)
        return;
    hold_side(tree);
    for (unsigned i = 0; i < tree->announcements->len; i++) {
        const struct announcement *change =
            &g_array_index(tree->announcements, struct announcement, i);
        if (change->is_deleted && committed)
            inodes_note_vanished(tree->inodes, change->ino);
        if (change->copy && committed)
            inodes_renew_id(tree->inodes, change->ino, change->copy);
        else if (!change->before && inodes_is_looked_up(tree->inodes, change->ino))
            tell_kernel(tree, change);
    }
    g_array_set_size(tree->announcements, 0);
    tree->holds_side = false;
    journal_leave_unused(tree->side);
}

static struct error *create_root(struct journal *journal)
{
    struct node root;
    int64_t now = clock_wall();
    journal_enter(journal);
    if (!node_get(journal, ROOT_INO, &root))
        node_put(journal, &(struct node){.ino = ROOT_INO,
                                         .mode = S_IFDIR | 0755,
                                         .uid = getuid(),
                                         .gid = getgid(),
                                         .nlink = 2,
                                         .atime = now,
                                         .mtime = now,
                                         .ctime = now});
    return journal_leave(journal, NULL);
}

struct error *tree_open(struct journal *journal, const struct store *store, bool read_only,
                        struct tree **result)
{
    struct journal *side;
    TRY(create_root(journal));
    TRY(journal_open_side(journal, &side));
    struct tree *tree = *result = g_new(struct tree, 1);
    *tree = (struct tree){.journal = journal,
                          .side = side,
                          .store = store,
                          .inodes = inodes_new(),
                          .stale = stale_new(),
                          .read_only = read_only,
                          .frozen = read_only,
                          .announcements = g_array_new(FALSE, FALSE, sizeof(struct announcement)),
                          .acls_lock = PTHREAD_MUTEX_INITIALIZER,
                          .interim_acls = g_hash_table_new_full(NULL, NULL, NULL, g_free)};
    g_array_set_clear_func(tree->announcements, announcement_clear);
    tree_observe(journal,
                 (struct tree_observer){note_change, before_transaction_ends, conclude, tree});
    return NULL;
}

void tree_close(struct tree *tree)
{
    if (!tree)
        return;
    tree_observe(tree->journal, (struct tree_observer){0});
    journal_close(tree->side);
    inodes_free(tree->inodes);
    stale_free(tree->stale);
    g_array_unref(tree->announcements);
    g_hash_table_unref(tree->interim_acls);
    g_free(tree);
}

struct journal *tree_journal(const struct tree *tree)
{
    return tree->journal;
}

const struct store *tree_store(const struct tree *tree)
{
    return tree->store;
}

struct inodes *tree_inodes(const struct tree *tree)
{
    return tree->inodes;
}

struct stale *tree_stale(const struct tree *tree)
{
    return tree->stale;
}

struct journal *tree_enter_to_read(struct tree *tree)
{
    while (!journal_try_enter(tree->journal)) {
        journal_enter(tree->side);
        if (!journal_has_deferred(tree->journal))
            return tree->side;
        journal_leave_unused(tree->side);
    }
    return tree->journal;
}

static struct error *describe_and_leave(struct tree *tree, struct journal *journal, int64_t ino,
                                        struct node *node)
{
    node_get(journal, ino, node);
    inodes_describe(tree->inodes, node);
    return journal_leave(journal, NULL);
}

struct error *tree_read_node(struct tree *tree, int64_t ino, struct node *node)
{
    return describe_and_leave(tree, tree_enter_to_read(tree), ino, node);
}

struct error *tree_read_child(struct tree *tree, int64_t parent, const char *name,
                              struct node *node)
{
    struct journal *journal = tree_enter_to_read(tree);
    return describe_and_leave(tree, journal, entry_find(journal, parent, name), node);
}

/* A reader of the side connection may have the row from before the seal. */
void tree_end_draft(struct tree *tree, int64_t ino)
{
    journal_enter(tree->side);
    if (inodes_end_draft(tree->inodes, ino))
        stale_add(tree->stale, ino, NULL);
    journal_leave_unused(tree->side);
}

void tree_freeze(struct tree *tree)
{
    tree->frozen = true;
}

bool tree_is_frozen(const struct tree *tree)
{
    return tree->frozen;
}

struct error *tree_check_writable(const struct tree *tree)
{
    return tree->frozen ? error_posix(EROFS) : NULL;
}

void tree_sweep(struct tree *tree)
{
    g_autoptr(GArray) unlinked = nodes_unlinked(tree->journal);
    for (unsigned i = 0; i < unlinked->len; i++) {
        int64_t ino = g_array_index(unlinked, int64_t, i);
        if (!inodes_is_looked_up(tree->inodes, ino) && !inodes_use(tree->inodes, ino).holders)
            node_delete(tree->journal, ino);
    }
}

bool tree_has_interim_acl(struct tree *tree, int64_t ino)
{
    LOCKED(&tree->acls_lock);
    return g_hash_table_contains(tree->interim_acls, KEY(ino));
}

void tree_end_interim_acl(struct tree *tree, int64_t ino)
{
    LOCKED(&tree->acls_lock);
    g_hash_table_remove(tree->interim_acls, KEY(ino));
}

static gboolean has_kept_acl(void *ino, G_GNUC_UNUSED void *since, void *journal)
{
    return has_acl(journal, (int64_t)GPOINTER_TO_SIZE(ino));
}

static struct error *count_lost_acls(struct tree *tree, unsigned *count)
{
    journal_enter(tree->journal);
    pthread_mutex_lock(&tree->acls_lock);
    g_hash_table_foreach_remove(tree->interim_acls, has_kept_acl, tree->journal);
    *count = g_hash_table_size(tree->interim_acls);
    pthread_mutex_unlock(&tree->acls_lock);
    return journal_leave(tree->journal, NULL);
}

static void end_interim_acls(struct tree *tree, int64_t up_to)
{
    LOCKED(&tree->acls_lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, tree->interim_acls);
    for (void *ino, *since; g_hash_table_iter_next(&iterator, &ino, &since);) {
        if (*(int64_t *)since > up_to)
            continue;
        g_hash_table_iter_remove(&iterator);
        stale_add(tree->stale, (int64_t)GPOINTER_TO_SIZE(ino), NULL);
    }
}

struct error *tree_catch_kernel_up(struct tree *tree)
{
    int64_t began = clock_steady();
    unsigned count;
    TRY(count_lost_acls(tree, &count));
    if (count == 0)
        return NULL;
    stale_await(tree->stale);
    clock_sleep(ACL_GRACE);
    end_interim_acls(tree, began);
    stale_await(tree->stale);
    return NULL;
}
