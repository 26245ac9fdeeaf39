#include "fs/merge_rights.h"

#include <errno.h>
#include <inttypes.h>

#include "base/path.h"
#include "base/scope.h"
#include "tree/edit.h"
#include "tree/permissions.h"

/* A bare inode number is the clone's. A struct node is its original, unless it is called `ours`. */
struct review {
    struct journal *journal;
    const struct guest *guest;
    const struct clone *clone;
    GHashTable *copies;      /* an original directory to the clone's */
    GHashTable *lost, *kept; /* names as text; the second of files that were rewritten in place */
    GHashTable *spare;       /* an inode to how many names it has lost and not yet made up for */
    GHashTable *left;        /* an inode to the directory in which it has lost a name */
    GHashTable *groups;      /* those that a new inode may have inherited */
};

static void review_clear(struct review *review)
{
    GHashTable *tables[] = {review->copies, review->lost, review->kept,
                            review->spare,  review->left, review->groups};
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++)
        g_hash_table_unref(tables[i]);
}

static int64_t number_for(GHashTable *table, int64_t key)
{
    return (int64_t)GPOINTER_TO_SIZE(g_hash_table_lookup(table, KEY(key)));
}

static char *text_of(const struct entry *entry)
{
    return g_strdup_printf("%" PRId64 " %" PRId64 " %s", entry->parent, entry->ino, entry->name);
}

static bool has_name(GHashTable *names, const struct entry *entry)
{
    g_autofree char *text = text_of(entry);
    return g_hash_table_contains(names, text);
}

/* False for a new inode, and where the original has gone or changed, which is a conflict. */
static bool get_original(const struct review *review, int64_t ino, struct node *node)
{
    struct clone_origin first;
    return clone_origin_get(review->journal, ino, &first) &&
           node_get(review->journal, first.origin, node) && node->nlink > 0 &&
           (S_ISDIR(node->mode) || node->ctime == first.ctime);
}

/* An owner may have opened it for a while with chmod. What was closed since then stays closed. */
static bool has_rights(const struct review *review, int64_t ino, const struct node *node,
                       unsigned rights)
{
    return guest_may(review->journal, review->guest, node, rights) ||
           (guest_owns(review->guest, node) && !clone_access_differs(review->journal, ino, node));
}

/* Takes an original. The way to the clone's own has been checked. */
static bool may_enter(const struct review *review, int64_t directory)
{
    struct node node;
    for (int64_t copy; (copy = number_for(review->copies, directory));
         directory = tree_parent(review->journal, directory)) {
        if (!node_get(review->journal, directory, &node) || !has_rights(review, copy, &node, X_OK))
            return false;
        if (copy == review->clone->root)
            return true;
    }
    return guest_may_enter(review->journal, review->guest, directory, WAY_TO_CHANGE);
}

static bool may_reach(const struct review *review, const struct node *node)
{
    g_autoptr(GPtrArray) names = entries_of(review->journal, node->ino);
    FOR_EACH(struct entry, entry, names)
        if (may_enter(review, entry->parent))
            return true;
    return number_for(review->copies, node->ino) == review->clone->root;
}

static bool may_write_in(const struct review *review, int64_t ino, const struct node *directory)
{
    return has_rights(review, ino, directory, W_OK | X_OK) && may_enter(review, directory->ino);
}

static bool may_lose(const struct review *review, const struct entry *entry)
{
    struct node directory, node;
    return has_name(review->kept, entry) || !get_original(review, entry->parent, &directory) ||
           !get_original(review, entry->ino, &node) ||
           (may_write_in(review, entry->parent, &directory) &&
            guest_passes_sticky(review->guest, &directory, &node));
}

/* Whether they could give a node of their own the group and the setgid bit that it has gained. */
static bool may_set_group(const struct review *review, const struct node *ours,
                          const struct clone_origin *first)
{
    if (guest_is_in_group(review->guest, ours->gid))
        return true;
    if (!S_ISDIR(ours->mode) && (ours->mode & ~first->mode & S_ISGID))
        return false;
    return first->origin ? ours->gid == first->gid
                         : g_hash_table_contains(review->groups, KEY(ours->gid));
}

/* As Linux has it with fs.protected_hardlinks. */
static bool may_link(const struct review *review, const struct node *node)
{
    bool is_privileged = (node->mode & S_ISUID) || (node->mode & S_ISGID && node->mode & S_IXGRP);
    return may_reach(review, node) &&
           (guest_owns(review->guest, node) ||
            (S_ISREG(node->mode) && !is_privileged &&
             guest_may(review->journal, review->guest, node, R_OK | W_OK)));
}

static bool may_bring(const struct review *review, const struct entry *entry)
{
    struct clone_origin first;
    struct node ours, node;
    node_get(review->journal, entry->ino, &ours);
    if (!clone_origin_get(review->journal, entry->ino, &first))
        return guest_owns(review->guest, &ours) && may_set_group(review, &ours, &first) &&
               !S_ISCHR(ours.mode) && !S_ISBLK(ours.mode);
    if (!get_original(review, entry->ino, &node))
        return true;
    if (S_ISDIR(node.mode))
        return number_for(review->left, entry->ino) == entry->parent ||
               has_rights(review, entry->ino, &node, W_OK);
    int64_t spare = number_for(review->spare, entry->ino);
    g_hash_table_insert(review->spare, KEY(entry->ino), KEY(MAX(spare - 1, 0)));
    if (!spare && !may_link(review, &node))
        return false;
    return ours.version == first.version ||
           (has_rights(review, entry->ino, &node, W_OK) && may_reach(review, &node) &&
            ours.uid == first.uid && may_set_group(review, &ours, &first));
}

static bool may_gain(const struct review *review, const struct entry *entry)
{
    struct node directory;
    return (has_name(review->kept, entry) || !get_original(review, entry->parent, &directory) ||
            may_write_in(review, entry->parent, &directory)) &&
           may_bring(review, entry);
}

static bool may_touch(const struct review *review, int64_t ino)
{
    struct clone_origin first;
    struct node ours, node;
    if (!get_original(review, ino, &node))
        return true;
    node_get(review->journal, ino, &ours);
    clone_origin_get(review->journal, ino, &first);
    bool owns = guest_owns(review->guest, &node), writes = has_rights(review, ino, &node, W_OK);
    if (clone_access_differs(review->journal, ino, &ours) &&
        !(owns && ours.uid == first.uid && may_set_group(review, &ours, &first)))
        return false;
    if (clone_xattrs_differ(review->journal, ino, ino, XATTRS_OTHERS) &&
        !(writes && (owns || !S_ISDIR(node.mode) || !(node.mode & S_ISVTX))))
        return false;
    /* The time of a directory that was only renamed may have changed on the other side. */
    bool renamed = S_ISDIR(node.mode) && number_for(review->left, ino);
    return (owns || writes || renamed || ours.mtime == node.mtime) && may_reach(review, &node);
}

static void note_directory(const struct review *review, int64_t ino)
{
    struct node node;
    if (!get_original(review, ino, &node))
        return;
    g_hash_table_insert(review->copies, KEY(node.ino), KEY(ino));
    if ((node.mode & S_ISGID) && has_rights(review, ino, &node, W_OK | X_OK))
        g_hash_table_add(review->groups, KEY(node.gid));
}

static void note_changes(const struct review *review, struct clone_changes changes)
{
    note_directory(review, review->clone->root);
    FOR_EACH(struct entry, entry, changes.directories)
        note_directory(review, entry->ino);
    FOR_EACH(struct entry, entry, changes.lost) {
        g_hash_table_add(review->lost, text_of(entry));
        g_hash_table_insert(review->left, KEY(entry->ino), KEY(entry->parent));
        g_hash_table_insert(review->spare, KEY(entry->ino),
                            KEY(number_for(review->spare, entry->ino) + 1));
    }
    FOR_EACH(struct entry, entry, changes.gained)
        if (has_name(review->lost, entry))
            g_hash_table_add(review->kept, text_of(entry));
}

/* For an inode of the clone, and a name in it unless that is NULL. */
static struct error *refusal(const struct review *review, int64_t ino, const char *name)
{
    g_autofree char *root = clone_location(review->clone->id),
                    *inside = tree_path(review->journal, ino);
    g_autofree char *path =
        inside ? g_build_filename("/", review->clone->path, inside + strlen(root), name, NULL)
               : NULL;
    g_autofree char *shown =
        merge_path_in_sight(review->journal, review->guest, review->clone, path ?: "/");
    return error_system(EACCES, "nothing is committed: %s", shown);
}

static struct error *check_way_to_original(struct journal *journal, const struct guest *guest,
                                           const struct clone *clone)
{
    struct clone_origin first;
    if (!clone_is_of(journal, clone->id, guest->uid) ||
        !clone_origin_get(journal, clone->root, &first))
        return error_new(ERROR_NOT_PERMITTED, "that is no transaction that you may commit");
    g_autofree char *path = tree_path(journal, first.origin);
    return error_reword(check_way(journal, guest, path ?: clone->path, WAY_TO_CHANGE),
                        "nothing is committed: you can no longer reach /%s", clone->path);
}

struct error *merge_check_rights(struct journal *journal, const struct guest *guest,
                                 const struct clone *clone, struct clone_changes changes)
{
    if (!guest)
        return NULL;
    TRY(check_way_to_original(journal, guest, clone));
    __attribute__((cleanup(review_clear))) struct review review = {
        journal,
        guest,
        clone,
        .copies = g_hash_table_new(NULL, NULL),
        .lost = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .kept = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .spare = g_hash_table_new(NULL, NULL),
        .left = g_hash_table_new(NULL, NULL),
        .groups = g_hash_table_new(NULL, NULL)};
    note_changes(&review, changes);
    FOR_EACH(struct entry, entry, changes.lost)
        if (!may_lose(&review, entry))
            return refusal(&review, entry->parent, entry->name);
    FOR_EACH(struct entry, entry, changes.gained)
        if (!may_gain(&review, entry))
            return refusal(&review, entry->parent, entry->name);
    for (unsigned i = 0; i < changes.touched->len; i++)
        if (!may_touch(&review, g_array_index(changes.touched, int64_t, i)))
            return refusal(&review, g_array_index(changes.touched, int64_t, i), NULL);
    return NULL;
}

char *merge_path_in_sight(struct journal *journal, const struct guest *guest,
                          const struct clone *clone, const char *path)
{
    const char *rest = path_within(path + 1, clone->path) ? path + 1 + strlen(clone->path) : "";
    g_autofree char *below = g_strdup(rest + (*rest == '/'));
    guest_cut_path(journal, guest, clone->root, below);
    guest_cut_path(journal, guest, tree_resolve(journal, clone->path), below);
    return g_build_filename("/", clone->path, below, NULL);
}
