#include "ops/export.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

#include "base/acl.h"
#include "base/scope.h"
#include "journal/clones.h"
#include "ops/refresh.h"
#include "tree/permissions.h"

#define NAMES_AT_ONCE 1024
/* As the kernel does, an open that finds its file replaced looks the name up again. */
#define OPEN_ATTEMPTS 3

struct walk {
    const struct task *task;
    const struct export *what;
    struct sink *sink;
    json_t *firsts; /* see entry_note_links */
};

struct export export_of(json_t *request, const char *path)
{
    int64_t depth = json_object_get(request, "depth") ? number_in(request, "depth") : -1;
    return (struct export){path, (int)CLAMP(depth, -1, TREE_MAX_DEPTH), flag_in(request, "bytes"),
                           flag_in(request, "hashes"), flag_in(request, "fresh")};
}

/* A guest gets those that the kernel would give. */
static void add_xattrs(struct journal *journal, const struct guest *guest, const struct node *node,
                       json_t *entry)
{
    g_autoptr(GPtrArray) xattrs = xattrs_of(journal, node->ino);
    FOR_EACH(struct xattr, xattr, xattrs) {
        if (guest && !acl_is_name(xattr->name) &&
            !(xattr_must_be_kept(xattr->name) && guest_may(journal, guest, node, R_OK)))
            continue;
        g_autoptr(GBytes) value =
            g_str_equal(xattr->name, XATTR_ACL_ACCESS)    ? acl_for_access(xattr->value, node->mode)
            : g_str_equal(xattr->name, XATTR_ACL_DEFAULT) ? acl_for_default(xattr->value)
                                                          : g_bytes_ref(xattr->value);
        entry_add_xattr(entry, xattr->name, value);
    }
}

static struct error *denied(const struct walk *walk, const char *name)
{
    g_autofree char *path = path_join(walk->what->path, name);
    return error_system(EACCES, "/%s", path);
}

/* With the lock. Gives what is sealed, whatever is being written. *entry stays NULL if that is
 * nothing. */
static struct error *describe(const struct walk *walk, struct journal *journal, int64_t ino,
                              const char *name, struct node *node, json_t **entry)
{
    const struct fs *fs = walk->task->fs;
    struct version version = {0};
    if (!node_get(journal, ino, node) || node_is_unborn(node))
        return NULL;
    const struct guest *guest = walk->task->guest;
    bool is_readable = guest_may(journal, guest, node, R_OK);
    if (S_ISREG(node->mode) && !is_readable && (walk->what->bytes || walk->what->hashes))
        return denied(walk, name);
    *entry = entry_describe(name, node);
    g_autofree char *target = S_ISLNK(node->mode) ? node_target(journal, ino) : NULL;
    g_autofree char *inode = g_strdup_printf("%" PRId64, ino);
    field_put_text(*entry, "target", target);
    field_put_text(*entry, "inode", !S_ISDIR(node->mode) && node->nlink > 1 ? inode : NULL);
    field_put_number(*entry, "version", node->version);
    field_put_flag(*entry, "writing", inode_is_being_changed(inodes_use(fs->inodes, ino)));
    if (is_readable && version_get(journal, node->version, &version) && *version.sha256.hex)
        field_put_hash(*entry, "hash", version.sha256.hex);
    add_xattrs(journal, guest, node, *entry);
    return NULL;
}

static struct error *add_hash(const struct walk *walk, const struct node *node, json_t *entry)
{
    struct version version;
    g_autoptr(GBytes) sums = NULL;
    if (!walk->what->hashes || json_object_get(entry, "hash"))
        return NULL;
    TRY(content_fingerprint(walk->task->content, node->version, &version, &sums));
    field_put_hash(entry, "hash", version.sha256.hex);
    return NULL;
}

/* A read through the handle could turn to the next version half way. */
static struct error *send_bytes(const struct walk *walk, const struct node *node)
{
    g_autofree char *buffer = g_malloc(BLOCK_SIZE);
    for (int64_t offset = 0; offset < node->size; offset += BLOCK_SIZE) {
        size_t size = MIN(node->size - offset, BLOCK_SIZE);
        TRY(task_check(walk->task));
        TRY(content_read(walk->task->content, node->version, buffer, size, offset));
        TRY(walk->sink->bytes(walk->sink, buffer, size));
    }
    return NULL;
}

static struct error *send_open_file(const struct walk *walk, int64_t id, const char *name)
{
    struct node node;
    json_auto_t *entry = NULL;
    const struct fs *fs = walk->task->fs;
    struct journal *journal = tree_enter_to_read(fs->tree);
    TRY(journal_leave(journal,
                      describe(walk, journal, inodes_number(fs->inodes, id), name, &node, &entry)));
    if (!entry)
        return NULL;
    TRY(add_hash(walk, &node, entry));
    bool is_first = entry_note_links(entry, walk->firsts);
    TRY(walk->sink->entry(walk->sink, entry));
    return is_first && walk->what->bytes ? send_bytes(walk, &node) : NULL;
}

/* An open file keeps its content when it loses its name, and lets the next ones be fetched. */
static struct error *send_file(const struct walk *walk, struct tree_name file, const char *name,
                               int attempts)
{
    const struct fs *fs = walk->task->fs;
    struct fs_entry found;
    struct handle *handle = NULL;
    TRY(fs_lookup(fs, file.parent, file.name, &found));
    if (!found.id)
        return NULL;
    struct error *error = fs_open_file(fs, &walk->task->actor, found.id, O_RDONLY, &handle);
    if (handle) {
        error = send_open_file(walk, found.id, name);
        fs_release(handle);
    }
    fs_forget(fs, found.id, 1);
    if (handle || attempts == 1 || !error_is(error, ERROR_SOURCE_CHANGED))
        return error;
    error_free(error);
    return send_file(walk, file, name, attempts - 1);
}

static struct error *explain_read(const struct walk *walk, const char *name, struct error *error)
{
    g_autofree char *path = path_join(walk->what->path, name);
    if (error_is(error, ERROR_VERSION_GONE))
        error_recode(error, ERROR_SOURCE_CHANGED);
    return error_wrap(error, "read /%s", path);
}

static int64_t inode_at(struct journal *journal, struct tree_name at)
{
    return at.parent ? entry_find(journal, at.parent, at.name) : ROOT_INO;
}

/* One that has been replaced meanwhile has lost names that the new one has. */
static struct error *check_directory(const struct walk *walk, struct journal *journal,
                                     struct tree_name at, int64_t ino, const char *name)
{
    const struct guest *guest = walk->task->guest;
    struct node node;
    if (inode_at(journal, at) != ino || !node_get(journal, ino, &node))
        return explain_read(
            walk, name,
            error_new(ERROR_SOURCE_CHANGED, "it was moved or replaced meanwhile: try again"));
    return guest_may_enter(journal, guest, ino, WAY_TO_LOOK) &&
                   guest_may(journal, guest, &node, R_OK)
               ? NULL
               : denied(walk, name);
}

static struct error *send_tree(const struct walk *walk, struct tree_name at, const char *name,
                               int depth);

static struct error *send_children(const struct walk *walk, struct tree_name at, int64_t directory,
                                   const char *name, int depth)
{
    const struct fs *fs = walk->task->fs;
    g_autofree char *after = g_strdup("");
    TRY(listings_visit(fs->listings, directory));
    for (;;) {
        struct journal *journal = tree_enter_to_read(fs->tree);
        g_autoptr(GPtrArray) entries = entries_in(journal, directory, after, NAMES_AT_ONCE);
        TRY(journal_leave(journal, check_directory(walk, journal, at, directory, name)));
        if (entries->len == 0)
            return NULL;
        FOR_EACH(struct entry, entry, entries) {
            g_autofree char *below = path_join(name, entry->name);
            if (entry->ino != CLONES_INO)
                TRY(send_tree(walk, (struct tree_name){directory, entry->name}, below, depth));
        }
        g_free(after);
        after = g_strdup(((struct entry *)entries->pdata[entries->len - 1])->name);
    }
}

/* It goes by the name, since another file may have got that since its directory was read. */
static struct error *send_tree(const struct walk *walk, struct tree_name at, const char *name,
                               int depth)
{
    struct node node;
    json_auto_t *entry = NULL;
    TRY(task_check(walk->task));
    struct journal *journal = tree_enter_to_read(walk->task->fs->tree);
    TRY(journal_leave(journal,
                      describe(walk, journal, inode_at(journal, at), name, &node, &entry)));
    if (!entry)
        return NULL;
    bool needs_content =
        walk->what->bytes || (walk->what->hashes && !json_object_get(entry, "hash"));
    if (S_ISREG(node.mode) && needs_content)
        return explain_read(walk, name, send_file(walk, at, name, OPEN_ATTEMPTS));
    entry_note_links(entry, walk->firsts);
    TRY(walk->sink->entry(walk->sink, entry));
    return S_ISDIR(node.mode) && depth != 0
               ? send_children(walk, at, node.ino, name, MAX(depth - 1, -1))
               : NULL;
}

struct error *export_tree(const struct task *task, const struct export *what, struct sink *sink)
{
    json_auto_t *firsts = json_object();
    struct reached end;
    TRY(what->fresh ? refresh_tree(task, what->path, what->depth, true, &end)
                    : reach_path(task, what->path, false, &end));
    struct tree_name at = {end.parent, path_name(what->path)};
    return end.node.ino ? send_tree(&(struct walk){task, what, sink, firsts}, at, "", what->depth)
                        : NULL;
}
