/* The way back: asking for snapshots, and bringing in a tree from another journal. */
#include "base/scope.h"
#include "fs/atomic.h"
#include "fs/batch.h"
#include "journal/attic.h"
#include "journal/snapshots.h"

static struct error *ask_for_snapshot(const struct change *change, const struct actor *actor,
                                      const char *name, bool create, struct operation *operation)
{
    struct journal *journal = change->fs->journal;
    struct node root;
    if (snapshot_is_wanted(journal, name) == create)
        return error_new(create ? ERROR_CONFLICT : ERROR_INVALID, "the snapshot \"%s\" %s", name,
                         create ? "exists: delete it first, or choose another name"
                                : "does not exist");
    TRY(node_load(journal, ROOT_INO, &root));
    if (create)
        TRY(require_listed_below(change, &root));
    struct event event = {
        .op = create ? "snapshot" : "snapshot-delete", .path = "/", .detail = name};
    operation_conclude(journal, operation, event_last(journal), actor, &event);
    snapshot_request(journal, name, create, &event);
    return NULL;
}

struct error *fs_snapshot(const struct fs *fs, const struct actor *actor, const char *name,
                          bool create, struct operation *operation)
{
    struct change change = {fs, .kind = CHANGE_UNSEEN, .only_deletes = !create};
    while (change_next(&change))
        change.error = ask_for_snapshot(&change, actor, name, create, operation);
    return change.error;
}

struct importer {
    const struct fs *fs;
    struct journal *past;
    int64_t clone;
    GHashTable *copies; /* an inode of the past to its copy */
    GPtrArray *missing;
    GHashTable *by_hash; /* every version on the store; made when it is first needed */
};

/* The version, or else another with the same content, if any is still at hand. */
static int64_t find_kept(struct importer *importer, int64_t id)
{
    struct journal *journal = importer->fs->journal;
    struct version version;
    if (version_is_at_hand(journal, id))
        return id;
    version_get(journal, id, &version);
    if (!*version.sha256.hex)
        version_get(importer->past, id, &version);
    g_autoptr(place_t) twin = attic_find(journal, version.sha256.hex);
    if (twin)
        return twin->version;
    if (!importer->by_hash)
        importer->by_hash = versions_on_store_by_hash(journal);
    return (int64_t)GPOINTER_TO_SIZE(g_hash_table_lookup(importer->by_hash, version.sha256.hex));
}

/* Empty content is always at hand. */
static int64_t add_empty_version(struct journal *journal)
{
    g_autoptr(GBytes) sums = g_bytes_new(NULL, 0);
    struct version version = {.id = journal_new_id(journal),
                              .home = HOME_JOURNAL,
                              .whole = true,
                              .sha256 = sha256_of("", 0)};
    version_add(journal, &version, sums);
    return version.id;
}

static void import(struct importer *importer, int64_t ino, struct tree_name name, const char *path)
{
    struct journal *journal = importer->fs->journal;
    struct node node, copy;
    node_get(importer->past, ino, &node);
    if ((node.version && node.size && !(node.version = find_kept(importer, node.version))) ||
        (S_ISDIR(node.mode) && !node.listed))
        g_ptr_array_add(importer->missing, g_strconcat("/", path, NULL));
    if (node_get(journal,
                 (int64_t)GPOINTER_TO_SIZE(g_hash_table_lookup(importer->copies, KEY(ino))),
                 &copy)) {
        copy.nlink++;
    } else {
        copy = node;
        copy.ino = journal_new_id(journal);
        copy.nlink = S_ISDIR(node.mode) ? node.nlink : 1;
        copy.tx = importer->clone;
        if (node.version && !node.size)
            copy.version = add_empty_version(journal);
        g_hash_table_insert(importer->copies, KEY(ino), KEY(copy.ino));
    }
    g_autofree char *target = node_target(importer->past, ino);
    g_autoptr(GPtrArray) xattrs = xattrs_of(importer->past, ino),
                         entries = entries_in(importer->past, ino, "", -1);
    node_put(journal, &copy);
    node_set_target(journal, copy.ino, target);
    xattrs_replace(journal, copy.ino, xattrs);
    entry_put(journal, &(struct entry){name.parent, copy.ino, (char *)name.name, NULL}, false);
    FOR_EACH(struct entry, entry, entries) {
        g_autofree char *below = path_join(path, entry->name);
        if (entry->ino != CLONES_INO)
            import(importer, entry->ino, (struct tree_name){copy.ino, entry->name}, below);
    }
}

struct error *fs_import(const struct fs *fs, struct journal *past, const char *path, int64_t clone,
                        const char *name, GPtrArray *missing)
{
    g_autoptr(GHashTable) copies = g_hash_table_new(NULL, NULL);
    journal_enter(fs->journal);
    journal_enter(past);
    int64_t ino = tree_resolve(past, path);
    struct importer importer = {fs, past, clone, copies, missing, NULL};
    if (ino)
        import(&importer, ino, (struct tree_name){clone, name}, path);
    g_clear_pointer(&importer.by_hash, g_hash_table_unref);
    struct error *error =
        !ino ? error_new(ERROR_NOT_FOUND, "/%s did not exist then", path)
        : missing->len
            ? error_new(ERROR_NO_LONGER_THERE,
                        "nothing is restored, since the content of %u paths is no longer kept",
                        missing->len)
            : NULL;
    return journal_leave(fs->journal, journal_leave(past, error));
}
