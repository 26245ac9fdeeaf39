/* The conditional batch. Its items run in order, and each sees what the earlier ones did. */
#include <inttypes.h>
#include <stdio.h>

#include "base/scope.h"
#include "fs/batch_parts.h"
#include "fs/batch_rights.h"
#include "fs/losses.h"
#include "fs/names.h"
#include "journal/starters.h"
#include "tree/guards.h"
#include "tree/permissions.h"

/* A batch holds the journal's lock, and a few copies of copies would hold it for ever. */
#define MAX_GUEST_STEPS 1000000

struct applier {
    const struct fs *fs;
    struct journal *journal;
    const struct actor *actor;
    const struct batch *batch;
    const struct change *change;
    const struct guest *guest;
    int64_t *steps;    /* how many names it has dealt with */
    GHashTable *links; /* while a tree is copied: an inode with several names to its copy */
    bool exact;        /* copies keep owners and modes */
};

struct location {
    struct tree_name name;
    struct node node; /* with an ino of 0 if there is none */
};

static struct error *spend(const struct applier *applier, int64_t steps)
{
    return (*applier->steps += steps) > MAX_GUEST_STEPS && applier->guest
               ? error_new(ERROR_USAGE, "your batch may deal with %d names at most: split it",
                           MAX_GUEST_STEPS)
               : NULL;
}

static struct error *locate(const struct applier *applier, const char *path, struct location *found)
{
    g_autofree char *parent = path_parent(path);
    *found = (struct location){.name.name = path_name(path)};
    TRY(check_way(applier->journal, applier->guest, path, WAY_TO_LOOK));
    TRY(resolve_directory(applier->change, parent, &found->name.parent));
    int64_t ino = entry_find(applier->journal, found->name.parent, found->name.name);
    node_get(applier->journal, *path ? ino : ROOT_INO, &found->node);
    return NULL;
}

static GPtrArray *children_of(const struct fs *fs, const struct node *node)
{
    return entries_in(fs->journal, S_ISDIR(node->mode) ? node->ino : 0, "", -1);
}

static int64_t count_below(const struct fs *fs, const struct node *node)
{
    g_autoptr(GPtrArray) entries = children_of(fs, node);
    int64_t count = entries->len;
    FOR_EACH(struct entry, entry, entries) {
        struct node child;
        node_get(fs->journal, entry->ino, &child);
        count += count_below(fs, &child);
    }
    return count;
}

static struct error *check_content(const struct applier *applier, const struct batch_item *item,
                                   const struct node *node, enum error_code code)
{
    const struct fs *fs = applier->fs;
    struct version version;
    struct inode_use use = inodes_use(fs->inodes, node->ino);
    if (S_ISREG(node->mode))
        TRY(check_access(fs->journal, applier->guest, item->path, R_OK));
    if (item->closed && use.writers)
        return error_open_for_writing(item->path);
    if (use.unsealed)
        return error_new(code, "/%s is being written", item->path);
    if (!version_get(fs->journal, node->version, &version))
        return error_new(code, "/%s is not a regular file", item->path);
    if (!*version.sha256.hex)
        g_array_append_val(applier->change->hashes, version.id);
    else if (!g_str_equal(version.sha256.hex, item->sha256.hex))
        return error_new(code, "/%s: expected sha256:%s, found sha256:%s", item->path,
                         item->sha256.hex, version.sha256.hex);
    if (item->strict)
        version_set_strict(fs->journal, version.id);
    return NULL;
}

static struct error *check_conditions(const struct applier *applier, const struct batch_item *item,
                                      const struct node *node)
{
    enum error_code code = item->is_source ? ERROR_SOURCE_CHANGED : ERROR_CONFLICT;
    if (item->verb == BATCH_ABSENT)
        return node->ino ? error_new(code, "/%s exists", item->path) : NULL;
    if (!node->ino)
        return error_new(code, "/%s does not exist", item->path);
    if (item->count >= 0) {
        TRY(require_listed_below(applier->change, node));
        TRY(spend(applier, MIN(item->count, MAX_GUEST_STEPS)));
        TRY(check_below(applier->journal, applier->guest, item->path, X_OK));
        if (count_below(applier->fs, node) != item->count)
            return error_new(code, "files have come or gone below /%s", item->path);
    }
    return *item->sha256.hex ? check_content(applier, item, node, code) : NULL;
}

static struct error *make_directories(const struct applier *applier, const char *path)
{
    struct location found;
    g_autofree char *parent = path_parent(path);
    struct error *error = locate(applier, path, &found);
    if (error_is(error, ERROR_ABSENT)) {
        error_free(error);
        TRY(make_directories(applier, parent));
        error = locate(applier, path, &found);
    }
    if (error || found.node.ino)
        return error || S_ISDIR(found.node.mode) ? error : error_system(EEXIST, "/%s", path);
    TRY(error_wrap(check_may_add(applier->journal, applier->guest, found.name.parent), "/%s",
                   path));
    return make_now(
        applier->fs, applier->actor, found.name,
        &(struct new_node){.mode = S_IFDIR | ACCESSPERMS, .umask = applier->batch->umask},
        &found.node);
}

static struct error *remove_tree(const struct applier *applier, struct tree_name name, int64_t ino);

static struct error *empty_directory(const struct applier *applier, const struct node *directory)
{
    g_autoptr(GPtrArray) entries = children_of(applier->fs, directory);
    FOR_EACH(struct entry, entry, entries)
        if (entry->ino != CLONES_INO)
            TRY(remove_tree(applier, (struct tree_name){directory->ino, entry->name}, entry->ino));
    return NULL;
}

static struct error *remove_tree(const struct applier *applier, struct tree_name name, int64_t ino)
{
    struct node node;
    node_get(applier->journal, ino, &node);
    TRY(spend(applier, 1));
    TRY(check_may_remove(applier->journal, applier->guest, name.parent, &node));
    TRY(check_no_run_below(applier->journal, &node));
    TRY(empty_directory(applier, &node));
    if (inodes_use(applier->fs->inodes, ino).unsealed)
        return error_new(ERROR_CONFLICT, "%s is being written", name.name);
    TRY(node_load_to_change(applier->journal, ino, &node));
    losses_end(applier->fs, name);
    name_unlink(applier->journal, applier->actor, name, &node, NULL);
    return NULL;
}

static struct error *copy_tree(const struct applier *applier, const struct node *source,
                               struct tree_name to, bool owners);

static struct error *copy_children(const struct applier *applier, const struct node *source,
                                   int64_t to, bool owners)
{
    g_autoptr(GPtrArray) entries = children_of(applier->fs, source);
    FOR_EACH(struct entry, entry, entries) {
        struct node child;
        node_get(applier->journal, entry->ino, &child);
        TRY(copy_tree(applier, &child, (struct tree_name){to, entry->name}, owners));
    }
    return NULL;
}

static struct error *copy_tree(const struct applier *applier, const struct node *source,
                               struct tree_name to, bool owners)
{
    const struct fs *fs = applier->fs;
    struct node copy;
    g_autofree char *target = S_ISLNK(source->mode) ? node_target(fs->journal, source->ino) : NULL;
    g_autoptr(GPtrArray) xattrs = xattrs_of(fs->journal, source->ino);
    void *twin = g_hash_table_lookup(applier->links, KEY(source->ino));
    TRY(spend(applier, 1));
    TRY(check_may_copy(fs->journal, applier->guest, source));
    if (twin)
        return link_now(fs, applier->actor, (int64_t)GPOINTER_TO_SIZE(twin), to, &copy);
    if (node_is_unborn(source))
        return NULL;
    /* A copy with a new owner must not run with that owner's rights. */
    uint32_t mode =
        owners || S_ISDIR(source->mode) ? source->mode : source->mode & ~(S_ISUID | S_ISGID);
    TRY(make_now(fs, applier->actor, to,
                 &(struct new_node){.mode = mode, .rdev = source->rdev, .target = target}, &copy));
    if (source->nlink > 1 && !S_ISDIR(source->mode))
        g_hash_table_insert(applier->links, KEY(source->ino), KEY(copy.ino));
    TRY(copy_children(applier, source, copy.ino, owners));
    TRY(node_load(fs->journal, copy.ino, &copy));
    copy.uid = owners ? source->uid : copy.uid;
    copy.gid = owners ? source->gid : copy.gid;
    copy.version = source->version;
    copy.size = source->size;
    /* As with cp -a, the source's mode and ACLs replace what a default ACL has given it. */
    copy.mode = applier->exact ? source->mode : mode | (copy.mode & S_ISGID);
    if (applier->guest)
        limit_copy(applier->guest, source, applier->exact, &copy, xattrs);
    copy.atime = source->atime;
    copy.mtime = source->mtime;
    node_save(fs->journal, &copy);
    xattrs_replace(fs->journal, copy.ino, xattrs);
    g_autofree char *path = copy.version ? event_path(fs->journal, to) : NULL;
    emit(fs->journal, applier->actor, &copy, (struct event){.op = "write", .path = path});
    return NULL;
}

static bool is_same_name(const struct location *one, const struct location *other)
{
    return one->name.parent == other->name.parent && g_str_equal(one->name.name, other->name.name);
}

static struct error *copy(const struct applier *applier, const struct location *from,
                          struct location *to)
{
    const struct fs *fs = applier->fs;
    TRY(check_may_add(fs->journal, applier->guest, to->name.parent));
    TRY(require_listed_below(applier->change, &from->node));
    if (is_same_name(from, to) ||
        (S_ISDIR(from->node.mode) && lies_below(fs->journal, to->name.parent, from->node.ino)))
        return error_posix(EINVAL);
    if (to->node.ino && !S_ISDIR(to->node.mode) && !S_ISDIR(from->node.mode))
        TRY(remove_tree(applier, to->name, to->node.ino));
    return copy_tree(applier, &from->node, to->name,
                     !applier->guest && (applier->exact || applier->actor->uid == 0));
}

/* A past in which nothing was recorded yet has no root. */
static struct error *restore_root_attributes(const struct applier *applier, int64_t ino,
                                             const struct node *past)
{
    const struct fs *fs = applier->fs;
    struct node root;
    if (!S_ISDIR(past->mode))
        return NULL;
    TRY(node_load(fs->journal, ino, &root));
    g_autofree char *inside = tree_path(fs->journal, ino), *path = g_strconcat("/", inside, NULL);
    g_autoptr(GPtrArray) xattrs = xattrs_of(fs->journal, past->ino);
    if (root.mode != past->mode || root.uid != past->uid || root.gid != past->gid ||
        xattrs_fingerprint(fs->journal, ino, XATTRS_ACLS) !=
            xattrs_fingerprint(fs->journal, past->ino, XATTRS_ACLS))
        emit(fs->journal, applier->actor, &root, (struct event){.op = "chmod", .path = path});
    tree_announce(fs->journal, ino, NULL);
    xattrs_replace(fs->journal, ino, xattrs);
    root.mode = past->mode;
    root.uid = past->uid;
    root.gid = past->gid;
    root.ctime = clock_wall();
    node_save(fs->journal, &root);
    return NULL;
}

/* The root cannot be replaced, so it gets the attributes and the children. */
static struct error *restore(const struct applier *applier, const struct location *from,
                             struct location *to, bool is_mounted)
{
    TRY(require_listed_below(applier->change, &to->node));
    if (is_mounted && !(S_ISDIR(from->node.mode) && S_ISDIR(to->node.mode)))
        return error_new(ERROR_MOUNT_BUSY, "that is a mount point here, and was no directory then");
    if (to->node.ino == ROOT_INO || is_mounted) {
        TRY(empty_directory(applier, &to->node));
        losses_end(applier->fs, (struct tree_name){to->node.ino, NULL});
        TRY(restore_root_attributes(applier, to->node.ino, &from->node));
        return copy_children(applier, &from->node, to->node.ino, true);
    }
    if (to->node.ino)
        TRY(remove_tree(applier, to->name, to->node.ino));
    return copy_tree(applier, &from->node, to->name, true);
}

static struct error *move(const struct applier *applier, const struct location *from,
                          struct location *to, bool exchange)
{
    /* Between two links of one file, rename(2) does nothing. Here the old name must go. */
    if (!exchange && from->node.ino == to->node.ino && !is_same_name(from, to))
        return remove_tree(applier, from->name, to->node.ino);
    return rename_now(applier->fs, applier->actor, from->name, to->name,
                      exchange ? RENAME_EXCHANGE : 0);
}

static struct error *check_may_move(const struct applier *applier, const struct batch_item *item,
                                    const struct location *from, const struct location *to)
{
    struct journal *journal = applier->journal;
    const struct guest *guest = applier->guest;
    bool exchange = item->verb == BATCH_EXCHANGE, leaves = from->name.parent != to->name.parent;
    if (applier->batch->is_promotion)
        TRY(check_below(journal, guest, item->path, X_OK)
                ?: check_below(journal, guest, item->to, X_OK));
    if (from->node.ino == to->node.ino)
        return exchange || is_same_name(from, to)
                   ? NULL
                   : check_may_take(journal, guest, from->name.parent, &from->node, false);
    TRY(check_may_take(journal, guest, from->name.parent, &from->node, leaves));
    return to->node.ino
               ? check_may_take(journal, guest, to->name.parent, &to->node, exchange && leaves)
               : check_may_add(journal, guest, to->name.parent);
}

static struct error *transfer(const struct applier *given, const struct batch_item *item,
                              const struct location *from)
{
    struct location to;
    g_autoptr(GHashTable) links = g_hash_table_new(NULL, NULL);
    struct applier applier = *given;
    applier.links = links;
    applier.exact = item->exact || item->verb == BATCH_RESTORE;
    TRY(locate(&applier, item->to, &to));
    if (item->verb == BATCH_RENAME || item->verb == BATCH_EXCHANGE)
        TRY(error_wrap(check_may_move(&applier, item, from, &to), "/%s to /%s", item->path,
                       item->to));
    if (inodes_use(applier.fs->inodes, from->node.ino).unsealed)
        return error_new(ERROR_SOURCE_CHANGED, "/%s is being written", item->path);
    if (item->verb == BATCH_RESTORE)
        return restore(&applier, from, &to, item->is_mounted);
    TRY(losses_check_whole(applier.fs, from->node.ino));
    if (item->verb == BATCH_EXCHANGE)
        TRY(losses_check_whole(applier.fs, to.node.ino));
    if (item->verb == BATCH_RENAME && S_ISDIR(to.node.mode) && !to.node.listed)
        TRY(require_listed_below(applier.change, &to.node));
    return error_wrap(item->verb == BATCH_COPY
                          ? copy(&applier, from, &to)
                          : move(&applier, from, &to, item->verb == BATCH_EXCHANGE),
                      "/%s to /%s", item->path, item->to);
}

/* A batch follows no symbolic links, so it cannot tell what is or is not behind one. */
static struct error *check_no_link_above(const struct fs *fs, const char *path)
{
    struct node node;
    for (g_autofree char *above = path_parent(path); *above; path_pop(above))
        if (node_get(fs->journal, tree_resolve(fs->journal, above), &node) && S_ISLNK(node.mode))
            return error_new(ERROR_CONFLICT,
                             "/%s is a symbolic link: name the directory that it leads to", above);
    return NULL;
}

static struct error *apply_item(const struct applier *applier, const struct batch_item *item)
{
    struct location from;
    TRY(spend(applier, 1));
    if (item->verb == BATCH_MKDIR)
        return make_directories(applier, item->path);
    struct error *error = locate(applier, item->path, &from);
    if (error && !error_is(error, ERROR_ABSENT) && !error_is(error, ERROR_NOT_DIRECTORY))
        return error;
    error_free(error);
    if (!from.node.ino)
        TRY(check_no_link_above(applier->fs, item->path));
    TRY(check_conditions(applier, item, &from.node));
    if (item->verb == BATCH_ABSENT || item->verb == BATCH_PRESENT)
        return NULL;
    if (!*item->path)
        return error_system(EBUSY, "the mount's root");
    if (item->verb != BATCH_REMOVE)
        return transfer(applier, item, &from);
    TRY(error_wrap(
        check_may_take(applier->journal, applier->guest, from.name.parent, &from.node, false),
        "/%s", item->path));
    TRY(require_listed_below(applier->change, &from.node));
    if (!item->recursive && tree_has_children(applier->journal, from.node.ino))
        return error_system(ENOTEMPTY, "/%s", item->path);
    error = remove_tree(applier, from.name, from.node.ino);
    return error_is(error, ERROR_DENIED) || error_is(error, ERROR_NOT_PERMITTED)
               ? error_wrap(error, "something below /%s", item->path)
               : error;
}

static const char *key_of(const struct batch *batch)
{
    return g_str_equal(batch->event.op, "apply") ? batch->event.detail : NULL;
}

struct error *batch_find_repeat(struct journal *journal, const struct batch *batch,
                                struct operation *operation, bool *repeated)
{
    g_autofree char *sha256 = NULL;
    int64_t seq = batch_key_find(journal, key_of(batch), &sha256);
    *repeated = seq != 0;
    if (seq && g_strcmp0(sha256, batch->event.sha256) != 0)
        return error_new(ERROR_CONFLICT, "the key \"%s\" was used for another batch",
                         key_of(batch));
    if (!seq || !operation)
        return NULL;
    operation->id = operation_with_event(journal, seq);
    operation->first_event = operation->last_event = seq;
    if (operation->id)
        return NULL;
    operation_put(journal, operation);
    if (batch->guest)
        starter_put(journal, operation->id, batch->guest->uid);
    return NULL;
}

struct error *batch_run(const struct change *change, const struct actor *actor,
                        const struct batch *batch)
{
    struct applier applier = {change->fs,   change->fs->journal,   actor, batch, change,
                              batch->guest, .steps = &(int64_t){0}};
    FOR_EACH(struct batch_item, item, batch->items) {
        AUTO_ERROR *error = change_censor(change, apply_item(&applier, item));
        /* Going on finds all that is needed in one pass. */
        if (!error || change->listings->len + change->hashes->len > 0)
            continue;
        if (error_is(error, ERROR_ABSENT))
            error_reclassify(error, ERROR_CONFLICT);
        return item->line ? error_wrap(g_steal_pointer(&error), "line %" PRId64, item->line)
                          : g_steal_pointer(&error);
    }
    return NULL;
}

void batch_conclude(struct journal *journal, const struct actor *actor, const struct batch *batch,
                    struct operation *operation, int64_t before)
{
    struct event event = batch->event;
    operation_conclude(journal, operation, before, actor, &event);
    starter_put(journal, operation->id, actor->uid);
    batch_key_put(journal, key_of(batch), event.sha256, event.seq);
}

static struct error *attempt(const struct change *change, const struct actor *actor,
                             const struct batch *batch, struct operation *operation)
{
    struct journal *journal = change->fs->journal;
    bool repeated;
    TRY(batch_find_repeat(journal, batch, operation, &repeated));
    if (repeated)
        return NULL;
    int64_t before = event_last(journal);
    TRY(batch_run(change, actor, batch));
    batch_conclude(journal, actor, batch, operation, before);
    return NULL;
}

static void visit_parent_once(const struct fs *fs, const char *path, bool fresh, GHashTable *seen)
{
    g_autofree char *parent = path ? path_parent(path) : NULL;
    if (parent && g_hash_table_add(seen, g_strdup(parent)))
        visit_path(fs, parent, fresh);
}

void batch_visit(const struct fs *fs, const struct batch *batch)
{
    g_autoptr(GHashTable) visited = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    FOR_EACH(struct batch_item, item, batch->items) {
        visit_parent_once(fs, item->path, batch->fresh, visited);
        visit_parent_once(fs, item->to, batch->fresh, visited);
    }
}

static bool only_deletes(const struct batch *batch)
{
    FOR_EACH(struct batch_item, item, batch->items)
        if (item->verb != BATCH_REMOVE && item->verb != BATCH_ABSENT && item->verb != BATCH_PRESENT)
            return false;
    return true;
}

struct error *fs_apply(const struct fs *fs, const struct actor *actor, const struct batch *batch,
                       struct operation *operation)
{
    batch_visit(fs, batch);
    struct change change = {fs, .kind = CHANGE_ATOMIC, .guest = batch->guest,
                            .only_deletes = only_deletes(batch)};
    while (change_next(&change))
        change.error = attempt(&change, actor, batch, operation);
    return change.error;
}
