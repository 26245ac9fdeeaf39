#include "fs/revive.h"

#include "fs/atomic.h"
#include "fs/overwrite.h"
#include "journal/rescues.h"

static struct error *take_content(struct journal *journal, const struct event *event,
                                  struct node *node)
{
    struct version version;
    if (!version_get(journal, rescued_version(journal, event), &version))
        return error_new(ERROR_NO_LONGER_THERE,
                         "nothing is restored, since that content of %s is no longer kept",
                         event->path);
    node->version = version.id;
    node->size = version.size;
    node->ctime = clock_wall();
    node->mtime = rescued_mtime(journal, version.id) ?: event->time;
    /* As after any write: these rights may have been given to other content. */
    node->mode &= ~(S_ISUID | S_ISGID);
    return NULL;
}

static struct error *find_occupant(const struct change *change, const char *path, struct node *node)
{
    const struct fs *fs = change->fs;
    g_autofree char *parent = path_parent(path);
    int64_t directory;
    AUTO_ERROR *missing = resolve_directory(change, parent, &directory);
    node_get(fs->journal, missing ? 0 : entry_find(fs->journal, directory, path_name(path)), node);
    if (S_ISDIR(node->mode))
        return error_new(ERROR_CONFLICT, "/%s is a directory now: restore with --to", path);
    if (inode_is_being_changed(inodes_use(fs->inodes, node->ino)))
        return error_open_for_writing(path);
    return node->ino ? node_load_to_change(fs->journal, node->ino, node) : NULL;
}

static struct error *revive(const struct change *change, const struct actor *actor,
                            const struct event *event, struct event conclusion,
                            struct operation *operation)
{
    const struct fs *fs = change->fs;
    struct node occupant;
    operation->last_event = 0;
    TRY(find_occupant(change, event->path + 1, &occupant));
    struct node node = occupant;
    TRY(take_content(fs->journal, event, &node));
    if (occupant.version != node.version)
        overwrite_by_restore(fs->journal, actor, &occupant);
    if (!S_ISREG(node.mode) || node.ino != event->ino)
        return NULL;
    int64_t before = event_last(fs->journal);
    tree_announce(fs->journal, node.ino, NULL);
    node_save(fs->journal, &node);
    xattr_set(fs->journal, node.ino, XATTR_CAPABILITY, NULL);
    emit(fs->journal, actor, &node, (struct event){.op = "write", .path = event->path});
    operation_conclude(fs->journal, operation, before, actor, &conclusion);
    return NULL;
}

struct error *fs_revive_in_place(const struct fs *fs, const struct actor *actor,
                                 const struct event *event, struct event conclusion,
                                 struct operation *operation)
{
    g_autofree char *parent = path_parent(event->path + 1);
    visit_path(fs, parent, false);
    struct change change = {fs, .kind = CHANGE_ATOMIC};
    while (change_next(&change))
        change.error = revive(&change, actor, event, conclusion, operation);
    return change.error;
}

/* Leaves *xattrs NULL if the journal has no such file. */
static struct error *load_file(struct journal *journal, int64_t ino, struct node *node,
                               GPtrArray **xattrs)
{
    journal_enter(journal);
    if (node_get(journal, ino, node) && S_ISREG(node->mode))
        *xattrs = xattrs_of(journal, ino);
    return journal_leave(journal, NULL);
}

struct error *fs_revive_in_clone(const struct fs *fs, const struct event *event,
                                 struct journal *past, int64_t clone, const char *name)
{
    struct node node;
    g_autoptr(GPtrArray) xattrs = NULL;
    TRY(load_file(fs->journal, event->ino, &node, &xattrs));
    if (!xattrs && past)
        TRY(load_file(past, event->ino, &node, &xattrs));
    if (!xattrs) {
        xattrs = xattrs_new();
        node = (struct node){.mode = S_IFREG | 0600,
                             .uid = event->has_actor ? event->actor.uid : getuid(),
                             .gid = getgid(),
                             .atime = event->time};
    }
    journal_enter(fs->journal);
    struct error *error = take_content(fs->journal, event, &node);
    if (error)
        return journal_leave(fs->journal, error);
    node.ino = journal_new_id(fs->journal);
    node.nlink = 1;
    node.tx = clone;
    node_put(fs->journal, &node);
    xattrs_replace(fs->journal, node.ino, xattrs);
    xattr_set(fs->journal, node.ino, XATTR_CAPABILITY, NULL);
    entry_put(fs->journal, &(struct entry){clone, node.ino, (char *)name, NULL}, false);
    return journal_leave(fs->journal, NULL);
}
