/* Makes a clone's changes in its original. The first to commit wins.
 *
 * A file whose content has changed takes the original's place as a new inode, as after a rename, so
 * that whoever is reading the old one can finish. */
#include "base/scope.h"
#include "fs/batch_parts.h"
#include "fs/losses.h"
#include "fs/merge_rights.h"
#include "fs/names.h"
#include "fs/overwrite.h"
#include "tree/guards.h"

/* One attempt. */
struct merge {
    const struct fs *fs;
    struct journal *journal;
    const struct actor *actor;
    int64_t id;
    char *path;
    GPtrArray *differences;
    GPtrArray *lost, *gained, *directories;
    GArray *touched;
    GHashTable *first_names; /* a directory to the entry that it had at first */
    GHashTable *old_paths;   /* an inode to the first path that it has lost */
    GHashTable *conflicts;
};

static void difference_free(void *pointer)
{
    struct difference *difference = pointer;
    g_free(difference->path);
    g_free(difference->to);
    g_free(difference);
}

static void note(const struct merge *merge, const char *what, const char *path, const char *to)
{
    g_ptr_array_add(merge->differences, NEW(struct difference, what, g_strdup(path), g_strdup(to)));
}

static void note_conflict(const struct merge *merge, const char *path)
{
    if (path && g_hash_table_add(merge->conflicts, g_strdup(path)))
        note(merge, "conflict", path, NULL);
}

static char *first_path(const struct merge *merge, int64_t directory, const char *name)
{
    const struct entry *entry = g_hash_table_lookup(merge->first_names, KEY(directory));
    g_autofree char *above = entry ? first_path(merge, entry->parent, entry->name)
                                   : g_strconcat(*merge->path ? "/" : "", merge->path, NULL);
    return name ? g_strconcat(above, "/", name, NULL) : g_strdup(*above ? above : "/");
}

static char *path_after(const struct merge *merge, int64_t ino, const char *name)
{
    g_autofree char *root = clone_location(merge->id), *inside = tree_path(merge->journal, ino);
    return g_build_filename("/", merge->path, inside ? inside + strlen(root) : "", name, NULL);
}

/* The inode that stands for a clone's in the published tree. */
static int64_t counterpart(const struct merge *merge, int64_t ino)
{
    struct clone_origin first;
    struct node node;
    node_get(merge->journal, ino, &node);
    return clone_origin_get(merge->journal, ino, &first) && node.version == first.version
               ? first.origin
               : ino;
}

static int64_t origin_of(const struct merge *merge, int64_t ino)
{
    struct clone_origin first;
    clone_origin_get(merge->journal, ino, &first);
    return first.origin;
}

static struct tree_name name_in_original(const struct merge *merge, const struct entry *entry)
{
    return (struct tree_name){origin_of(merge, entry->parent), entry->name};
}

/* Whether the original of a directory is still where it was. A new one has nothing to miss. */
static bool is_in_place(const struct merge *merge, int64_t directory)
{
    int64_t origin = origin_of(merge, directory);
    g_autofree char *expected = first_path(merge, directory, NULL),
                    *found = origin ? event_path_of(merge->journal, origin) : NULL;
    return !origin || g_strcmp0(expected, found) == 0;
}

static bool has_changed_outside(const struct merge *merge, int64_t ino)
{
    struct clone_origin first;
    struct node now;
    clone_origin_get(merge->journal, ino, &first);
    if (!node_get(merge->journal, first.origin, &now) || now.nlink == 0)
        return true;
    return !S_ISDIR(now.mode) && (now.ctime != first.ctime || now.version != first.version ||
                                  inode_is_being_changed(inodes_use(merge->fs->inodes, now.ino)));
}

static bool is_in_use(const struct merge *merge, int64_t ino)
{
    struct node original;
    node_get(merge->journal, origin_of(merge, ino), &original);
    AUTO_ERROR *busy = check_no_run_below(merge->journal, &original);
    return busy;
}

static void check_originals(const struct merge *merge)
{
    FOR_EACH(struct entry, entry, merge->lost) {
        g_autofree char *path = first_path(merge, entry->parent, entry->name);
        if (!is_in_place(merge, entry->parent) || has_changed_outside(merge, entry->ino) ||
            is_in_use(merge, entry->ino) ||
            entry_find(merge->journal, origin_of(merge, entry->parent), entry->name) !=
                origin_of(merge, entry->ino))
            note_conflict(merge, path);
        if (!g_hash_table_contains(merge->old_paths, KEY(entry->ino)))
            g_hash_table_insert(merge->old_paths, KEY(entry->ino), g_steal_pointer(&path));
    }
    FOR_EACH(struct entry, entry, merge->gained) {
        g_autofree char *path = path_after(merge, entry->parent, entry->name);
        if (!is_in_place(merge, entry->parent))
            note_conflict(merge, path);
    }
    for (unsigned i = 0; i < merge->touched->len; i++) {
        int64_t ino = g_array_index(merge->touched, int64_t, i);
        g_autofree char *path = path_after(merge, ino, NULL);
        if (has_changed_outside(merge, ino) && !g_hash_table_contains(merge->first_names, KEY(ino)))
            note_conflict(merge, path);
    }
}

/* A file that has its original's content still ends with the clone, and so would all that its
 * writer has yet to finish. One that is new or rewritten lives on, with its writer. */
static struct error *check_no_writers(const struct merge *merge)
{
    g_autoptr(GArray) in_use = inodes_being_changed(merge->fs->inodes);
    for (unsigned i = 0; i < in_use->len; i++) {
        int64_t ino = g_array_index(in_use, int64_t, i);
        struct node node;
        if (!node_get(merge->journal, ino, &node) || node.tx != merge->id || node.nlink == 0 ||
            counterpart(merge, ino) == ino)
            continue;
        g_autofree char *path = path_after(merge, ino, NULL);
        note_conflict(merge, path);
        return error_reclassify(error_open_for_writing(path + 1), ERROR_CONFLICT);
    }
    return NULL;
}

/* What the clone has written or deleted makes up for a loss in the original, but a new name for the
 * old content does not. */
static struct error *end_losses(const struct merge *merge)
{
    if (!losses_are_possible(merge->fs))
        return NULL;
    TRY(losses_check_whole(merge->fs, merge->id));
    FOR_EACH(struct entry, entry, merge->gained)
        if (losses_has(merge->fs, origin_of(merge, entry->ino)))
            TRY(losses_check_whole(merge->fs, counterpart(merge, entry->ino)));
    FOR_EACH(struct entry, entry, merge->lost)
        losses_end(merge->fs, name_in_original(merge, entry));
    FOR_EACH(struct entry, entry, merge->gained)
        losses_end(merge->fs, name_in_original(merge, entry));
    return NULL;
}

/* This comes after the names have moved, when a directory that the clone has removed is gone. */
static struct error *check_remaining_losses(const struct merge *merge)
{
    if (!losses_are_possible(merge->fs))
        return NULL;
    FOR_EACH(struct entry, entry, merge->gained) {
        TRY(losses_check_marker(merge->fs, name_in_original(merge, entry)));
        TRY(losses_check_whole(merge->fs, counterpart(merge, entry->ino)));
    }
    return NULL;
}

static void remove_lost(const struct merge *merge, GHashTable *gainers, GHashTable *new_paths)
{
    const struct fs *fs = merge->fs;
    int64_t now = clock_wall();
    FOR_EACH(struct entry, entry, merge->lost) {
        struct node node;
        g_autofree char *path = first_path(merge, entry->parent, entry->name);
        if (g_hash_table_contains(merge->conflicts, path) ||
            !node_get(merge->journal, origin_of(merge, entry->ino), &node))
            continue;
        name_remove(fs->journal, name_in_original(merge, entry), &node, now);
        node_get(merge->journal, node.ino, &node);
        node.nlink -= !S_ISDIR(node.mode);
        node.ctime = now;
        node_save(fs->journal, &node);
        /* It lives on under a name that it gains, and that event tells of a rename. */
        if (g_hash_table_contains(gainers, KEY(entry->ino)) &&
            counterpart(merge, entry->ino) != entry->ino &&
            g_str_equal(path, g_hash_table_lookup(merge->old_paths, KEY(entry->ino))))
            continue;
        bool replaced = g_hash_table_contains(new_paths, path);
        emit(fs->journal, merge->actor, &node,
             (struct event){.op = S_ISDIR(node.mode) ? "rmdir" : "unlink",
                            .path = path,
                            .detail = replaced ? "replaced" : NULL});
        if (!replaced)
            note(merge, "removed", path, NULL);
    }
}

/* A directory that the clone has removed must not have been given anything outside. */
static void end_removed_directories(const struct merge *merge, GHashTable *gainers)
{
    FOR_EACH(struct entry, entry, merge->lost) {
        struct node node;
        if (g_hash_table_contains(gainers, KEY(entry->ino)) ||
            !node_get(merge->journal, origin_of(merge, entry->ino), &node) || !S_ISDIR(node.mode))
            continue;
        if (tree_has_children(merge->journal, node.ino))
            note_conflict(merge, g_hash_table_lookup(merge->old_paths, KEY(entry->ino)));
        node.nlink = 0;
        node_save(merge->journal, &node);
    }
}

/* An inode that the clone has made or rewritten leaves the clone, without any name yet. */
static void release_from_clone(const struct merge *merge, int64_t ino)
{
    struct node node;
    if (counterpart(merge, ino) != ino || !node_get(merge->journal, ino, &node) || !node.tx)
        return;
    tree_unlink_all(merge->journal, ino);
    node.tx = 0;
    node.nlink = S_ISDIR(node.mode) ? 2 : 0;
    node_put(merge->journal, &node);
}

static void add_gained(const struct merge *merge, const struct entry *entry, const char *path,
                       GHashTable *lost_paths)
{
    struct node node;
    struct tree_name name = {counterpart(merge, entry->parent), entry->name};
    node_get(merge->journal, counterpart(merge, entry->ino), &node);
    if (entry_find(merge->journal, name.parent, name.name) ||
        (S_ISDIR(node.mode) && lies_below(merge->journal, name.parent, node.ino))) {
        note_conflict(merge, path);
        return;
    }
    g_autofree char *old_path = NULL;
    g_hash_table_steal_extended(merge->old_paths, KEY(entry->ino), NULL, (void **)&old_path);
    bool renamed = old_path && node.ino != entry->ino;
    node.nlink += !S_ISDIR(node.mode);
    node_save(merge->journal, &node);
    name_add(merge->fs->tree, name, &node, 0);
    if (node.version && node.ino == entry->ino && node.nlink == 1) /* its first name */
        emit(merge->journal, merge->actor, &(struct node){.ino = node.ino},
             (struct event){.op = "create", .path = path});
    emit(merge->journal, merge->actor, &node,
         (struct event){.op = renamed        ? "rename"
                              : node.version ? "write"
                                             : op_of_making(node.mode),
                        .path = renamed ? old_path : path,
                        .to = renamed ? path : NULL});
    if (renamed)
        note(merge, "renamed", old_path, path);
    else
        note(merge, g_hash_table_contains(lost_paths, path) ? "changed" : "added", path, NULL);
}

static void move_names(const struct merge *merge)
{
    g_autoptr(GHashTable) gainers = g_hash_table_new(NULL, NULL),
                          new_paths = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) lost_paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    FOR_EACH(struct entry, entry, merge->gained) {
        g_ptr_array_add(paths, path_after(merge, entry->parent, entry->name));
        g_hash_table_add(new_paths, paths->pdata[paths->len - 1]);
        g_hash_table_add(gainers, KEY(entry->ino));
    }
    FOR_EACH(struct entry, entry, merge->lost)
        g_hash_table_add(lost_paths, first_path(merge, entry->parent, entry->name));
    remove_lost(merge, gainers, new_paths);
    end_removed_directories(merge, gainers);
    FOR_EACH(struct entry, entry, merge->gained) {
        entry_delete(merge->journal, entry->parent, entry->name);
        release_from_clone(merge, entry->ino);
    }
    for (unsigned i = 0; i < merge->gained->len; i++)
        add_gained(merge, merge->gained->pdata[i], paths->pdata[i], lost_paths);
}

/* A file may have other names outside of the transaction's directory, which were not meant. */
static char *path_in_directory(const struct merge *merge, int64_t ino)
{
    g_autoptr(GPtrArray) names = entries_of(merge->journal, ino);
    FOR_EACH(struct entry, entry, names) {
        g_autofree char *path =
            event_path(merge->journal, (struct tree_name){entry->parent, entry->name});
        if (path && path_within(path + 1, merge->path))
            return g_steal_pointer(&path);
    }
    return event_path_of(merge->journal, ino);
}

/* A directory is also touched by its names, so only what the clone has changed is taken over. */
static void copy_attributes(const struct merge *merge, int64_t ino)
{
    struct clone_origin first;
    struct node ours, node;
    clone_origin_get(merge->journal, ino, &first);
    node_get(merge->journal, ino, &ours);
    if (!node_get(merge->journal, first.origin, &node) || node.nlink == 0)
        return;
    g_autofree char *path = path_in_directory(merge, node.ino);
    bool access = clone_access_differs(merge->journal, ino, &ours);
    bool notes = clone_xattrs_differ(merge->journal, ino, ino, XATTRS_OTHERS);
    if ((access && clone_access_differs(merge->journal, ino, &node)) ||
        (notes && clone_xattrs_differ(merge->journal, ino, node.ino, XATTRS_OTHERS)))
        note_conflict(merge, path);
    bool visible = access || notes || (!S_ISDIR(node.mode) && node.mtime != ours.mtime);
    tree_announce(merge->journal, node.ino, NULL);
    if (access)
        xattrs_copy(merge->journal, ino, node.ino, XATTRS_ACLS);
    if (notes)
        xattrs_copy(merge->journal, ino, node.ino, XATTRS_OTHERS);
    node.mode = access ? ours.mode : node.mode;
    node.uid = access ? ours.uid : node.uid;
    node.gid = access ? ours.gid : node.gid;
    node.atime = ours.atime;
    node.mtime = ours.mtime;
    node.ctime = clock_wall();
    node_save(merge->journal, &node);
    if (visible && path) {
        emit(merge->journal, merge->actor, &node,
             (struct event){.op = access  ? "chmod"
                                  : notes ? "setxattr"
                                          : "utime",
                            .path = path});
        note(merge, "changed", path, NULL);
    }
}

static struct error *merge_all(const struct merge *merge, bool dry_run)
{
    FOR_EACH(struct entry, entry, merge->directories)
        g_hash_table_insert(merge->first_names, KEY(entry->ino), entry);
    /* As after any conflict, the clone is kept, and can be committed once the loss has ended. */
    if (!dry_run)
        TRY(check_no_writers(merge) ?: error_reclassify(end_losses(merge), ERROR_CONFLICT));
    check_originals(merge);
    move_names(merge);
    overwrites_follow_merge(merge->journal, merge->id);
    for (unsigned i = 0; i < merge->touched->len; i++)
        copy_attributes(merge, g_array_index(merge->touched, int64_t, i));
    if (g_hash_table_size(merge->conflicts) > 0)
        return error_new(ERROR_CONFLICT, "%u of its paths were also changed outside",
                         g_hash_table_size(merge->conflicts));
    return dry_run ? NULL : error_reclassify(check_remaining_losses(merge), ERROR_CONFLICT);
}

/* One call of fs_merge. */
struct commit {
    const struct actor *actor;
    int64_t id;
    const struct batch *batch;
    struct operation *operation;
    GPtrArray *differences;
    bool keeps_clone;
};

static struct error *merge_clone(const struct fs *fs, const struct commit *commit,
                                 const struct clone *clone)
{
    struct journal *journal = fs->journal;
    int64_t id = commit->id;
    g_autoptr(GPtrArray) lost = clone_lost_names(journal, id);
    g_autoptr(GPtrArray) gained = clone_gained_names(journal, id);
    g_autoptr(GPtrArray) directories = clone_first_directories(journal, id);
    g_autoptr(GArray) touched = clone_touched_inodes(journal, id);
    g_autoptr(GHashTable) first_names = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) old_paths = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    g_autoptr(GHashTable) conflicts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    TRY(merge_check_rights(journal, commit->batch->guest, clone,
                           (struct clone_changes){lost, gained, directories, touched}));
    return merge_all(&(struct merge){fs, journal, commit->actor, id, clone->path,
                                     commit->differences, lost, gained, directories, touched,
                                     first_names, old_paths, conflicts},
                     !commit->operation);
}

static struct error *attempt(const struct change *change, struct commit *commit)
{
    struct journal *journal = change->fs->journal;
    struct batch batch = *commit->batch;
    struct clone clone;
    bool repeated;
    g_ptr_array_set_size(commit->differences, 0);
    TRY(batch_find_repeat(journal, &batch, commit->operation, &repeated));
    if (repeated)
        return NULL;
    if (!clone_get(journal, commit->id, &clone))
        return no_such_clone(commit->id);
    g_autofree char *path = clone.path, *root = g_strconcat("/", path, NULL);
    int64_t before = event_last(journal);
    struct error *error = change_censor(change, merge_clone(change->fs, commit, &clone));
    if (change->guest && error_is(error, ERROR_OPEN_FOR_WRITING)) /* by any of its names */
        error_reword(error, "the file above is open for writing: try again once it is closed");
    commit->keeps_clone = commit->operation && error_is(error, ERROR_CONFLICT);
    TRY(error ?: batch_run(change, commit->actor, &batch));
    batch.event.path = root;
    if (commit->operation)
        batch_conclude(journal, commit->actor, &batch, commit->operation, before);
    if (change->for_good)
        clone_drop(journal, commit->id);
    return NULL;
}

static void hide_name(struct journal *journal, const struct commit *commit,
                      const struct clone *clone, char **path)
{
    g_autofree char *whole = *path;
    *path = whole ? merge_path_in_sight(journal, commit->batch->guest, clone, whole) : NULL;
}

/* A file that a guest has changed may have further names in directories that are closed to them. */
static struct error *hide_names(struct journal *journal, const struct commit *commit)
{
    struct clone clone;
    journal_enter(journal);
    if (!clone_get(journal, commit->id, &clone))
        g_ptr_array_set_size(commit->differences, 0);
    FOR_EACH(struct difference, difference, commit->differences) {
        hide_name(journal, commit, &clone, &difference->path);
        hide_name(journal, commit, &clone, &difference->to);
    }
    g_free(clone.path);
    struct error *error = journal_leave(journal, NULL);
    if (error)
        g_ptr_array_set_size(commit->differences, 0);
    return error;
}

struct error *fs_merge(const struct fs *fs, const struct actor *actor, int64_t clone,
                       const struct batch *batch, struct operation *operation,
                       GPtrArray **differences)
{
    *differences = g_ptr_array_new_with_free_func(difference_free);
    batch_visit(fs, batch);
    struct commit commit = {actor, clone, batch, operation, *differences, false};
    struct change change = {fs, .kind = operation ? CHANGE_ATOMIC : CHANGE_TRIAL,
                            .guest = batch->guest};
    while (change_next(&change))
        change.error = attempt(&change, &commit);
    if (batch->guest && (change.error || !operation))
        change.error = error_first(hide_names(fs->journal, &commit), change.error);
    if (!commit.keeps_clone)
        return change.error;
    journal_enter(fs->journal);
    clone_make_lasting(fs->journal, clone);
    return error_first(journal_leave(fs->journal, NULL), change.error);
}
