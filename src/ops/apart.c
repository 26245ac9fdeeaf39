/* Paths, devices and addresses all differ between two views of one directory. What counts is the
 * name on one mount, the place on one volume, or else a scratch entry that is made beside the
 * source and looked for beside the copy on its store. */
#include "ops/apart.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/path.h"
#include "base/scope.h"
#include "journal/places.h"
#include "ops/job_files.h"
#include "ops/scratch.h"
#include "store/store.h"

struct side {
    struct tree tree;
    struct location location; /* empty for a local one */
    json_t *facts;            /* the daemon's footprint of it */
    json_t *spots;            /* as in ops/scratch.h; local ones have local paths */
};

static void side_clear(struct side *side)
{
    location_clear(&side->location);
    json_decref(side->facts);
    json_decref(side->spots);
}
#define AUTO_SIDE __attribute__((cleanup(side_clear))) struct side

static json_t *local_spots(struct tree tree)
{
    json_t *spots = json_array();
    FOR_ITEMS(item, tree.items) {
        g_autofree char *path = inventory_path(tree.path, item);
        if (has_word(item, "type", "directory"))
            spots_add(spots, path, NULL);
    }
    g_autofree char *parent = g_path_get_dirname(tree.path);
    if (json_array_size(spots) == 0)
        spots_add(spots, parent, path_name(tree.path));
    return spots;
}

static struct error *side_load(const struct job *job, struct side *side)
{
    TRY(job_locate_any(job, side->tree.path, &side->location));
    if (side->location.inside)
        TRY(job_send(job, &side->location, request_at("footprint", side->location.inside),
                     &side->facts));
    side->spots =
        side->facts ? json_incref(json_object_get(side->facts, "spots")) : local_spots(side->tree);
    return NULL;
}

static bool may_be_one_name(const char *one, const char *other, bool folds)
{
    if (!folds && g_str_is_ascii(one) && g_str_is_ascii(other))
        return g_str_equal(one, other);
    g_autofree char *first = path_fold(one), *second = path_fold(other);
    return g_str_equal(first, second);
}

/* A follower has not tried how its store spells names. */
static bool may_fold(const struct side *side)
{
    return flag_in(side->facts, "folds") || flag_in(side->facts, "follows");
}

/* Whether our spots and some of theirs would overlap if they were in one directory. */
static bool names_meet(const struct side *ours, const struct side *theirs, json_t *those)
{
    bool folds = may_fold(ours) || may_fold(theirs);
    FOR_ITEMS(first, ours->spots)
        FOR_ITEMS(second, those) {
            g_autofree char *one = text_in(first, "name"), *other = text_in(second, "name");
            if (!one || !other || may_be_one_name(one, other, folds))
                return true;
        }
    return false;
}

static struct error *overlap(const struct side *one, const struct side *other)
{
    return error_new(ERROR_USAGE, "%s and %s are the same, or one lies inside the other",
                     one->tree.path, other->tree.path);
}

static bool on_one_volume(const struct side *one, const struct side *other)
{
    return json_equal(json_object_get(one->facts, "volume"),
                      json_object_get(other->facts, "volume"));
}

/* The copy's spots whose directory has the key of one of the source's, or else the others. */
static json_t *select_spots(const struct side *source, const struct side *copy, bool shared)
{
    g_autoptr(GHashTable) keys = spots_directories(source->spots);
    json_t *selected = json_array();
    FOR_ITEMS(spot, copy->spots) {
        g_autofree char *key = text_in(spot, "directory");
        if (g_hash_table_contains(keys, key) == shared)
            json_array_append(selected, spot);
    }
    return selected;
}

static bool places_meet(const struct side *source, const struct side *copy)
{
    json_auto_t *shared = select_spots(source, copy, true);
    return names_meet(source, copy, shared);
}

/* NULL unless the store is a local directory. */
static char *store_directory(const struct side *side)
{
    g_autofree char *name = text_in(side->facts, "store");
    return name && *name == '/' ? path_resolve(name) : NULL;
}

/* A file that is mounted by itself shares no directory with its other view. */
static bool is_stored_file(const char *path, const char *store, json_t *spot)
{
    struct stat ours, theirs;
    g_autofree char *directory = text_in(spot, "directory"), *name = text_in(spot, "name");
    g_autofree char *stored = g_build_filename(store, directory, name, NULL);
    return lstat(path, &ours) == 0 && lstat(stored, &theirs) == 0 && ours.st_nlink == 1 &&
           ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

static struct error *check_outside_store(const struct side *source, const struct side *copy)
{
    const char *path = source->tree.path;
    g_autofree char *store = store_directory(copy);
    if (store && (path_within(path, store) || path_within(store, path) ||
                  is_stored_file(path, store, json_array_get(copy->spots, 0))))
        return error_new(ERROR_USAGE,
                         "%s is part of the mount's own store: name it through the mount", path);
    return NULL;
}

/* NULL unless it is a symbolic link. Without a kernel, only one link is followed. */
static char *end_of_link(const struct job *job, const struct side *side)
{
    const struct location *volume = &side->location;
    json_auto_t *entries = NULL;
    if (!volume->label)
        return g_file_test(side->tree.path, G_FILE_TEST_IS_SYMLINK) ? path_resolve(side->tree.path)
                                                                    : NULL;
    error_free(job_list(job, volume, (struct export){0}, &entries));
    g_autofree char *target = text_in(json_array_get(entries, 0), "target");
    if (!target || *target == '/')
        return target ? path_resolve(target) : NULL;
    g_autofree char *beside = g_strconcat("/", volume->inside, "/..", NULL),
                    *end = g_canonicalize_filename(target, beside);
    return path_in_volume(volume->label, end + strspn(end, "/"));
}

static struct error *only_a_link(const struct side *source, const struct side *copy)
{
    return error_new(ERROR_USAGE,
                     "%s is only a symbolic link that leads to %s: name the file itself",
                     source->tree.path, copy->tree.path);
}

/* Put in its place, a symbolic link would be all that is left of what it leads to. */
static bool leads_into(const struct job *job, const struct side *source, const struct side *copy)
{
    AUTO_LOCATION end = {0};
    g_autofree char *path = end_of_link(job, source);
    if (!path)
        return false;
    AUTO_ERROR *elsewhere = job_locate(job, path, &end);
    if (!elsewhere)
        return g_str_equal(end.daemon, copy->location.daemon) &&
               path_within(end.inside, copy->location.inside);
    g_autofree char *store = store_directory(copy);
    g_autofree char *stored = store ? path_join(store, copy->location.inside) : NULL;
    return stored && path_within(path, stored);
}

static struct error *compare(const struct job *job, struct side *source, struct side *copy,
                             bool kept)
{
    TRY(job_locate(job, copy->tree.path, &copy->location));
    if (path_within(copy->location.inside, STORE_META))
        return error_new(ERROR_USAGE,
                         "%s lies in a clone or a snapshot, which is no copy on the store: name a "
                         "path outside of it, or inside stagefs run use mv",
                         copy->tree.path);
    TRY(side_load(job, copy));
    TRY(side_load(job, source));
    if (leads_into(job, source, copy))
        return only_a_link(source, copy);
    if (g_strcmp0(source->location.daemon, copy->location.daemon) == 0) {
        g_autofree char *original = text_in(source->facts, "original");
        const char *one = kept ? source->location.inside : original, *other = copy->location.inside;
        return path_within(one, other) || path_within(other, one) ? overlap(source, copy) : NULL;
    }
    if (path_within(source->tree.path, copy->tree.path) ||
        path_within(copy->tree.path, source->tree.path) ||
        (!kept && on_one_volume(source, copy) && places_meet(source, copy)))
        return overlap(source, copy);
    return check_outside_store(source, copy);
}

struct error *check_names_apart(const struct job *job, const char *source, const char *copy,
                                bool kept)
{
    AUTO_SIDE one = {.tree.path = source};
    AUTO_SIDE other = {.tree.path = copy};
    return compare(job, &one, &other, kept);
}

static char *local_scratch(json_t *spot, const char *name)
{
    g_autofree char *directory = text_in(spot, "directory");
    return g_build_filename(directory, name, NULL);
}

static json_t *find_locally(json_t *spots, const char *name)
{
    json_t *found = json_array();
    FOR_ITEMS(spot, spots) {
        g_autofree char *path = local_scratch(spot, name);
        if (access(path, F_OK) == 0)
            json_array_append(found, spot);
    }
    return found;
}

static json_t *scratch_request(const char *op, const struct side *side, const char *name)
{
    return put_packed(request_at(op, side->location.inside), "{sO ss}", "spots", side->spots,
                      "name", name);
}

/* On a mount, the daemon looks on the store, and in its tree for a view that hides its attributes.
 * A look through the mount would list each directory in turn. */
static struct error *search(const struct job *job, const struct side *maker,
                            const struct side *finder, const char *name)
{
    json_auto_t *reply = NULL;
    if (finder->facts) {
        json_t *request = scratch_request("scratch-find", finder, name);
        json_object_set_new(
            request, "shown",
            local_spots((struct tree){finder->location.inside, finder->tree.items}));
        TRY(job_send(job, &finder->location, request, &reply));
    }
    json_auto_t *found =
        reply ? json_incref(json_object_get(reply, "spots")) : find_locally(finder->spots, name);
    return names_meet(maker, finder, found) ? overlap(maker, finder) : NULL;
}

/* A FUSE view of a bucket sends no directory, and may hold a new file back. But it has to ask the
 * bucket what a directory holds that it has never read, so there the file comes the other way. */
static struct error *search_unread(const struct job *job, const struct side *maker,
                                   const struct side *finder, const char *name)
{
    struct statfs filesystem;
    g_autofree char *top = text_in(json_array_get(maker->spots, 0), "directory");
    if (!json_object_get(finder->facts, "flat") || statfs(top, &filesystem) ||
        filesystem.f_type != FUSE_SUPER_MAGIC)
        return NULL;
    AUTO_HOLD *holder = NULL;
    struct error *error = job_hold(job, &finder->location,
                                   scratch_request("scratch-make", finder, name), &holder, NULL);
    if (error)
        return error_ignore(error, ERROR_PERMANENT);
    g_autofree char *file = path_join(name, SCRATCH_FILE);
    return search(job, finder, maker, file);
}

/* Nothing can be deleted from a directory that is read-only, so that needs none. */
static struct error *make_locally(const char *path)
{
    if (mkdir(path, 0755))
        return errno == EROFS ? NULL : error_system(errno, "make %s", path);
    /* The server may run as another user, who must be able to look inside. */
    chmod(path, 0755);
    return NULL;
}

static struct error *fill_locally(json_t *spots, const char *name)
{
    FOR_ITEMS(spot, spots) {
        g_autofree char *path = local_scratch(spot, name), *file = path_join(path, SCRATCH_FILE);
        AUTO_CLOSE int fd = open(file, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
        /* In a read-only directory, none was made. */
        if (fd < 0 && errno != ENOENT && errno != EROFS)
            return error_system(errno, "make %s", file);
    }
    return NULL;
}

/* The directories of a tree get their times back, since those may be copied yet. */
static struct error *mark_locally(const struct job *job, const struct side *maker,
                                  const struct side *finder, const char *name, bool *made)
{
    size_t count = 0;
    g_autofree struct stat *before = g_new0(struct stat, json_array_size(maker->spots));
    struct error *error = NULL;
    for (; !error && count < json_array_size(maker->spots); count++) {
        g_autofree char *path = local_scratch(json_array_get(maker->spots, count), name),
                        *directory = g_path_get_dirname(path);
        error = stat(directory, &before[count]) ? error_system(errno, "%s", directory)
                                                : make_locally(path);
    }
    error = error ? error : search_unread(job, maker, finder, name);
    error = error ? error : fill_locally(maker->spots, name);
    *made = !error || error_is(error, ERROR_USAGE);
    error = error ? error : search(job, maker, finder, name);
    while (count-- > 0) {
        json_t *spot = json_array_get(maker->spots, count);
        g_autofree char *path = local_scratch(spot, name), *directory = g_path_get_dirname(path);
        inventory_remove_scratch(path);
        if (!json_object_get(spot, "name") && before[count].st_mode)
            utimensat(AT_FDCWD, directory,
                      (struct timespec[]){before[count].st_atim, before[count].st_mtim}, 0);
    }
    return error;
}

/* Makes the entries on one side and searches the other. Sets *made if it got as far as that. */
static struct error *mark(const struct job *job, const struct side *maker,
                          const struct side *finder, bool *made)
{
    g_autofree char *prefix = maker->facts ? text_in(maker->facts, "scratch_prefix") : NULL,
                    *unique = random_name(),
                    *name = g_strconcat(prefix ?: SCRATCH_PREFIX, unique, NULL);
    if (!maker->facts)
        return mark_locally(job, maker, finder, name, made);
    AUTO_HOLD *holder = NULL;
    TRY(job_hold(job, &maker->location, scratch_request("scratch-make", maker, name), &holder,
                 NULL));
    *made = true;
    return search(job, maker, finder, name);
}

/* A server that answers from its memory misses an entry that was made on its disk, so one must also
 * come the other way. A follower can make none, and relies on the read before a deletion. */
static struct error *mark_behind_cache(const struct job *job, const struct side *source,
                                       const struct side *copy)
{
    if (!flag_in(copy->facts, "caches") || flag_in(copy->facts, "follows") ||
        g_strcmp0(source->location.daemon, copy->location.daemon) == 0)
        return NULL;
    struct error *error = mark(job, copy, source, &(bool){false});
    return error_is(error, ERROR_USAGE)
               ? error
               : error_wrap(error, "nothing shows that %s is not %s itself", source->tree.path,
                            copy->tree.path);
}

static struct error *check_by_scratch(const struct job *job, const struct side *source,
                                      const struct side *copy)
{
    bool made = false;
    if (!names_meet(source, copy, copy->spots))
        return NULL;
    AUTO_ERROR *error = mark(job, source, copy, &made);
    if (!error)
        return mark_behind_cache(job, source, copy);
    if (made || error_is(error, ERROR_RETRYABLE))
        return g_steal_pointer(&error);
    if (error_is(error, ERROR_READ_ONLY))
        return NULL;
    /* Direct readers of the copy's store can see the entries, so that side is the last resort. */
    AUTO_ERROR *second = mark(job, copy, source, &made);
    return made ? g_steal_pointer(&second)
                : error_wrap(g_steal_pointer(&error), "nothing shows that %s is not %s itself",
                             source->tree.path, copy->tree.path);
}

bool link_replaces_content(json_t *source, json_t *present)
{
    return has_word(json_array_get(source, 0), "type", "link") && json_array_size(present) > 0 &&
           !has_word(json_array_get(present, 0), "type", "link");
}

/* The link may lead to the copy through another view, such as the directory that a server serves.
 */
static struct error *check_end_of_link(const struct job *job, const struct side *source,
                                       const struct side *copy)
{
    g_autofree char *path = link_replaces_content(source->tree.items, copy->tree.items)
                                ? end_of_link(job, source)
                                : NULL;
    if (!path || !g_file_test(path, G_FILE_TEST_EXISTS))
        return NULL;
    json_auto_t *items =
        json_pack("[{ss}]", "type", g_file_test(path, G_FILE_TEST_IS_DIR) ? "directory" : "file");
    AUTO_SIDE end = {.tree = {path, items}};
    TRY(side_load(job, &end));
    if (g_strcmp0(end.location.daemon, copy->location.daemon) == 0)
        return NULL;
    AUTO_ERROR *error = check_by_scratch(job, &end, copy);
    return error_is(error, ERROR_USAGE) ? only_a_link(source, copy) : g_steal_pointer(&error);
}

/* Other places on one volume are no proof by themselves: a server may show one directory twice, and
 * a copy of a store may lie within that store. */
struct error *check_apart(const struct job *job, struct tree source, struct tree copy,
                          struct relation *relation)
{
    AUTO_SIDE one = {.tree = source};
    AUTO_SIDE other = {.tree = copy};
    TRY(compare(job, &one, &other, false) ?: check_end_of_link(job, &one, &other));
    bool one_mount = g_strcmp0(one.location.daemon, other.location.daemon) == 0;
    bool follows = json_object_get(other.facts, "follows");
    bool has_links = !json_object_get(one.facts, "flat") && !json_object_get(other.facts, "flat");
    if (relation) {
        relation->one_tree = one_mount || (follows && on_one_volume(&one, &other));
        relation->may_vanish = has_links || (follows && !relation->one_tree);
    }
    if (!one_mount)
        return check_by_scratch(job, &one, &other);
    json_t *elsewhere = select_spots(&one, &other, false);
    json_decref(other.spots);
    other.spots = elsewhere;
    /* A store that is too full for an entry must still let files be deleted. */
    return error_ignore(check_by_scratch(job, &one, &other), ERROR_PERMANENT);
}
