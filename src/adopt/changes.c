#include "adopt/changes.h"

#include <string.h>
#include <xxhash.h>

#include "adopt/permissions.h"
#include "base/acl.h"
#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/changed_names.h"
#include "journal/former.h"
#include "journal/notices.h"
#include "journal/record.h"
#include "store/stamp.h"
#include "tree/edit.h"
#include "tree/guards.h"

/* Derived and not counted, so that every mount of a store gives a found file the same number. */
static int64_t derive_id(int64_t seed, const char *text)
{
    return FIRST_FOUND_ID +
           (int64_t)(XXH3_64bits_withSeed(text, strlen(text), seed) % FIRST_FOUND_ID);
}

static int64_t found_ino(struct journal *journal, int64_t directory, const char *name,
                         const char *stamp)
{
    struct node node;
    g_autofree char *text = g_strconcat(name, "/", stamp, NULL);
    int64_t ino = derive_id(directory, text);
    for (;; ino = derive_id(ino, text)) {
        g_autoptr(GPtrArray) places = places_of_inode(journal, ino);
        if (!node_get(journal, ino, &node) && places->len == 0)
            return ino;
    }
}

/* The time makes it unique: a number that came back could meet another content's cache. */
static int64_t found_version(struct journal *journal, int64_t ino, const struct store_item *item)
{
    struct version version;
    int64_t id = derive_id(ino ^ clock_wall(), item->stamp.text);
    while (version_get(journal, id, &version))
        id = derive_id(id, item->stamp.text);
    version_add(journal, &(struct version){.id = id, .size = item->size, .whole = true}, NULL);
    return id;
}

static void touch_directory(const struct adopter *adopter, int64_t ino, int links)
{
    struct node directory;
    if (links && node_get(adopter->journal, ino, &directory)) {
        tree_announce(adopter->journal, ino, NULL);
        directory.nlink = MAX(directory.nlink + links, 2);
        node_save(adopter->journal, &directory);
    }
}

/* An object store moves a directory file by file, so the cut that does it must know them all. */
static bool awaits_copying(const struct adopter *adopter, int64_t directory, const char *path)
{
    if (store_has(adopter->store, STORE_DIRECTORIES))
        return false;
    g_autofree char *lies = path_parent(path),
                    *belongs = tree_stored_path(adopter->journal, directory);
    return g_strcmp0(lies, belongs) != 0 || former_has_other_path(adopter->journal, directory);
}

/* The cuts in the queue do not see what is adopted after them. Where one of them would act on the
 * same path, they are merged into one that does. `known` is what lay there, or NULL. */
static void inform_queue(const struct adopter *adopter, int64_t directory, const char *path,
                         const struct place *known)
{
    struct journal *journal = adopter->journal;
    if (queue_newest(journal).number &&
        ((known ? known->kind == PLACE_DIRECTORY || former_has_change(journal, known->ino)
                : former_has_name(journal, directory, path_name(path))) ||
         awaits_copying(adopter, directory, path)))
        queue_merge_all(journal);
}

/* A file of several blocks is read only once its tick is over, so nothing can contradict it. */
static char *found_stamp(struct store *store, const struct store_item *item)
{
    enum tick tick = stamp_tick(store, item);
    return stamp_to_text(item, tick == TICK_RUNNING && item->size > BLOCK_SIZE ? TICK_OVER : tick);
}

/* `node` brings the mode and the owner, and the version if the content is known. */
static void add_found(const struct adopter *adopter, struct entry entry, const char *path,
                      struct node node, const struct store_item *item, const char *op)
{
    bool directory = S_ISDIR(node.mode);
    node.nlink = directory ? 2 : 1;
    node.ino = entry.ino;
    node.size = directory ? 0 : item->size;
    node.atime = node.mtime = node.ctime = item->mtime ? item->mtime : clock_wall();
    if (!directory && !node.version)
        node.version = found_version(adopter->journal, node.ino, item);
    node_save(adopter->journal, &node);
    tree_announce(adopter->journal, entry.parent, entry.name);
    entry_put(adopter->journal, &entry, store_has(adopter->store, STORE_FOLDS));
    touch_directory(adopter, entry.parent, directory);
    g_autofree char *stamp = directory ? NULL : found_stamp(adopter->store, item);
    place_put(adopter->journal, &(struct place){.path = (char *)path,
                                                .kind = directory ? PLACE_DIRECTORY : PLACE_FILE,
                                                .ino = node.ino,
                                                .version = node.version,
                                                .size = node.size,
                                                .mtime = node.mtime,
                                                .stamp = stamp});
    g_autofree char *event =
        event_path(adopter->journal, (struct tree_name){entry.parent, entry.name});
    emit(adopter->journal, NULL, &node, (struct event){.op = op, .path = event});
}

static int64_t occupant_of(struct journal *journal, int64_t directory, const char *stored)
{
    g_autofree char *owner = entry_name_for_stored(journal, directory, stored);
    return entry_find(journal, directory, owner ?: stored);
}

/* A symbolic link or a special file is only in records, so no commit would ever meet what an
 * outside writer has put under its name. That is found as a conflict copy, and the next commit
 * moves it. */
bool adopt_would_move(const struct adopter *adopter, int64_t directory, const char *name)
{
    struct journal *journal = adopter->journal;
    struct node node;
    if (tree_is_frozen(adopter->tree) ||
        !node_get(journal, occupant_of(journal, directory, name), &node) || S_ISREG(node.mode) ||
        S_ISDIR(node.mode))
        return false;
    AUTO_ERROR *nested = check_outside_nested(journal, directory);
    return !nested;
}

static char *name_beside(struct journal *journal, int64_t directory, const char *path)
{
    for (unsigned count = 0;; count++) {
        g_autofree char *kept = place_conflict_path(path, count);
        g_autoptr(place_t) taken = place_get(journal, kept);
        if (taken || entry_find(journal, directory, path_name(kept)))
            continue;
        notice_add(journal, "conflict", 0, path, CONFLICT_NOTICE, kept);
        return g_strdup(path_name(kept));
    }
}

/* Gives the new inode, or 0 if it can have no name there. */
static int64_t add_new(const struct adopter *adopter, int64_t directory, const char *path,
                       const struct store_item *item, int64_t version)
{
    char *name = (char *)path_name(path);
    bool is_taken = occupant_of(adopter->journal, directory, name);
    if ((is_taken && !adopt_would_move(adopter, directory, name)) ||
        path_depth(path) > MAX_NEW_DEPTH)
        return 0;
    g_autofree char *beside = is_taken ? name_beside(adopter->journal, directory, path) : NULL;
    inform_queue(adopter, directory, path, NULL);
    /* A directory must not get a number that a file has had: the kernel may know that by an id with
     * a generation, which only calls on files understand. */
    const char *kind = item->type == STORE_DIRECTORY ? "/" : "";
    struct entry entry = {directory, found_ino(adopter->journal, directory, name, kind),
                          beside ?: name, NULL};
    struct node node = found_permissions(adopter->journal, adopter->store, &entry, item);
    node.version = version;
    add_found(adopter, entry, path, node, item, "found");
    return entry.ino;
}

void adopt_new(const struct adopter *adopter, int64_t directory, const char *path,
               const struct store_item *item)
{
    add_new(adopter, directory, path, item, 0);
}

/* The place keeps its stamp, so the next listing still sees whether the file has changed. */
void adopt_stand_in(const struct adopter *adopter, struct place known, struct store_item item)
{
    struct node directory;
    g_autofree char *parent = path_parent(known.path);
    g_autoptr(place_t) above = place_get(adopter->journal, parent);
    if (!above || !node_get(adopter->journal, above->ino, &directory) || directory.nlink == 0)
        return;
    item.size = known.size;
    item.mtime = known.mtime;
    known.ino = add_new(adopter, directory.ino, known.path, &item, known.version);
    if (known.ino)
        place_put(adopter->journal, &known);
}

/* The name under which the mount shows just what the place holds, or NULL if the mount has moved
 * on or is about to. */
static char *unchanged_name(const struct adopter *adopter, int64_t directory,
                            const struct place *place, struct node *node)
{
    g_autofree char *name =
        entry_name_for_stored(adopter->journal, directory, path_name(place->path));
    bool same = name && entry_find(adopter->journal, directory, name) == place->ino &&
                node_get(adopter->journal, place->ino, node) && node->version == place->version;
    return same && !inode_is_being_changed(inodes_use(tree_inodes(adopter->tree), place->ino))
               ? g_steal_pointer(&name)
               : NULL;
}

static void drop_name(const struct adopter *adopter, int64_t directory, const char *name,
                      struct node *node)
{
    tree_announce(adopter->journal, node->ino, NULL);
    tree_announce(adopter->journal, directory, name);
    entry_delete(adopter->journal, directory, name);
    node->nlink = S_ISDIR(node->mode) ? 0 : node->nlink - 1;
    node_save(adopter->journal, node);
    touch_directory(adopter, directory, -S_ISDIR(node->mode));
}

static void set_refused(const struct adopter *adopter, const struct place *known, bool refused)
{
    struct version version;
    if (!version_get(adopter->journal, known->version, &version) || version.refused == refused)
        return;
    version_set_refused(adopter->journal, version.id, refused);
    tree_announce(adopter->journal, known->ino, NULL);
    g_autofree char *path = tree_path(adopter->journal, known->ino);
    if (refused && path)
        notice_add(adopter->journal, "damage", 0, path,
                   "it was changed on the store; mount without outside=refuse to accept that");
}

/* The new content gets a new inode, so that whoever has the old one open never reads a mix. */
void adopt_change(const struct adopter *adopter, int64_t directory, const struct place *known,
                  const struct store_item *item)
{
    struct node node;
    struct store_item expected = item_of_place(known);
    bool same = store_same_file(&expected, item);
    if (same || adopter->content->options.refuse_outside) {
        set_refused(adopter, known, !same);
        return;
    }
    g_autofree char *name = unchanged_name(adopter, directory, known, &node);
    if (!name)
        return;
    inform_queue(adopter, directory, known->path, known);
    g_autoptr(GPtrArray) xattrs = xattrs_of(adopter->journal, node.ino);
    const char *stored = path_name(known->path);
    struct entry entry = {directory,
                          found_ino(adopter->journal, directory, stored, item->stamp.text), name,
                          g_str_equal(name, stored) ? NULL : (char *)stored};
    drop_name(adopter, directory, name, &node);
    node = changed_permissions(adopter->journal, adopter->store, node, item);
    node.version = 0;
    add_found(adopter, entry, known->path, node, item, "outside-write");
    FOR_EACH(struct xattr, xattr, xattrs)
        if (g_str_has_prefix(xattr->name, "user.") || acl_is_name(xattr->name))
            xattr_set(adopter->journal, entry.ino, xattr->name, xattr->value);
}

/* An object store has no empty directories, so one that was made here was never seen to go. */
static bool outlives_its_files(const struct adopter *adopter, const struct place *known)
{
    return known->kind == PLACE_DIRECTORY && known->ino < FIRST_FOUND_ID &&
           store_has(adopter->store, STORE_OBJECTS);
}

static bool has_unfinished_commit(struct journal *journal)
{
    struct record_head head;
    record_head_get(journal, 0, &head);
    return head.state != RECORD_DONE;
}

/* Only a step that is still to run or is parked leaves a source behind. */
static bool may_have_source_left(struct journal *journal, int64_t ino)
{
    return has_unfinished_commit(journal) || parked_is_recorded(journal, ino);
}

/* The last names of the places that have the file's content, but are none of its names. */
static GHashTable *find_strays(struct journal *journal, const struct node *node)
{
    GHashTable *names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) places = places_of_inode(journal, node->ino);
    FOR_EACH(struct place, place, places)
        if (place->kind == PLACE_FILE && place->version == node->version &&
            !place_has_name(journal, place))
            g_hash_table_add(names, g_strdup(path_name(place->path)));
    return names;
}

GHashTable *adopt_strays_new(void)
{
    return g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_hash_table_unref);
}

/* Whether a move has left the file in another place too. If the old directory has been made again,
 * only the file's own places show that. It may have very many, so they are read once. */
static bool has_other_copy(struct journal *journal, const struct place *gone,
                           const struct node *node, GHashTable *strays)
{
    g_autoptr(GPtrArray) twins = places_beside(journal, gone);
    if (twins->len > 0 || (node->nlink != 1 && !may_have_source_left(journal, node->ino)))
        return twins->len > 0;
    GHashTable *known = g_hash_table_lookup(strays, KEY(node->ino));
    g_autoptr(GHashTable) names = known ? g_hash_table_ref(known) : find_strays(journal, node);
    if (!known && node->nlink > 1)
        g_hash_table_insert(strays, KEY(node->ino), g_hash_table_ref(names));
    return g_hash_table_contains(names, path_name(gone->path));
}

struct removal {
    const struct adopter *adopter;
    bool replaced;
    bool keeps_directories; /* the places of those that the mount does not lose */
    GHashTable *strays;
};

static bool goes_with_place(const struct removal *removal, int64_t directory,
                            const struct place *known)
{
    struct node node;
    struct journal *journal = removal->adopter->journal;
    g_autofree char *name = unchanged_name(removal->adopter, directory, known, &node);
    return name && !tree_has_children(journal, node.ino) &&
           places_count_in(journal, known->path, 1) == 0;
}

static void remove_known(const struct removal *removal, int64_t directory,
                         const struct place *known)
{
    const struct adopter *adopter = removal->adopter;
    struct node node;
    if (adopter->content->options.refuse_outside && known->kind == PLACE_FILE) {
        set_refused(adopter, known, true);
        return;
    }
    g_autoptr(GPtrArray) below = places_in(adopter->journal, known->path);
    FOR_EACH(struct place, place, below)
        remove_known(removal, known->ino, place);
    if (adopter->content->options.refuse_outside ||
        (removal->keeps_directories && known->kind == PLACE_DIRECTORY &&
         !goes_with_place(removal, directory, known)))
        return;
    changed_names_note_place(adopter->journal, known);
    inform_queue(adopter, directory, known->path, known);
    place_remove(adopter->journal, known->path);
    if (known->ino)
        dirty_mark(adopter->journal, known->ino);
    g_autofree char *name = unchanged_name(adopter, directory, known, &node);
    if (!name || tree_has_children(adopter->journal, node.ino) ||
        has_other_copy(adopter->journal, known, &node, removal->strays) ||
        (!removal->replaced && outlives_its_files(adopter, known)))
        return;
    g_autofree char *path = event_path(adopter->journal, (struct tree_name){directory, name});
    emit(adopter->journal, NULL, &node, (struct event){.op = "outside-delete", .path = path});
    drop_name(adopter, directory, name, &node);
}

/* A commit that is under way may put something into a directory, and so make it again. Its place
 * must then still be there, or no later plan would know the way to that. */
void adopt_removal(const struct adopter *adopter, int64_t directory, const struct place *known,
                   bool replaced, GHashTable *strays)
{
    bool keeps = known->kind == PLACE_DIRECTORY && !replaced &&
                 store_has(adopter->store, STORE_DIRECTORIES) &&
                 (has_unfinished_commit(adopter->journal) || dirty_any(adopter->journal));
    remove_known(&(struct removal){adopter, replaced, keeps, strays}, directory, known);
}
