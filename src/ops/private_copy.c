#include "ops/private_copy.h"

#include "ops/inventory.h"
#include "ops/job_files.h"
#include "ops/local_tree.h"

/* Longer than a tick of any local filesystem's clock. */
#define LONGEST_TICK (2 * SECOND)
/* So many times as long as a listing has taken passes before the next. */
#define LISTINGS_APART 4
#define LONGEST_UNLISTED (30 * SECOND)

static bool agree_on(json_t *one, json_t *other, const char *key)
{
    json_t *first = json_object_get(one, key), *second = json_object_get(other, key);
    return first == second || json_equal(first, second);
}

/* No write leaves the change time as it is, once the tick is over in which that was taken. */
static json_t *select_untouched(const char *top, json_t *earlier)
{
    json_t *untouched = json_array();
    FOR_ITEMS(entry, earlier) {
        struct stat status;
        g_autofree char *path = inventory_path(top, entry);
        if (lstat(path, &status) == 0 &&
            clock_from_timespec(status.st_ctim) == number_in(entry, "settled"))
            json_array_append(untouched, entry);
    }
    return untouched;
}

/* The entries of a local tree, with their hashes. */
static struct error *survey(const char *top, json_t *earlier, json_t **entries)
{
    json_auto_t *items = NULL, *firsts = json_object(), *untouched = select_untouched(top, earlier);
    int64_t began = clock_wall();
    *entries = json_array();
    TRY(inventory_retake(top, untouched, &items));
    FOR_ITEMS(item, items) {
        struct stat status;
        json_auto_t *entry = NULL;
        g_autofree char *path = inventory_path(top, item), *name = inventory_path("", item);
        TRY(local_describe(path, name, &entry));
        json_object_update_missing(entry, item);
        entry_note_links(entry, firsts);
        if (lstat(path, &status) == 0 && clock_from_timespec(status.st_ctim) < began - LONGEST_TICK)
            field_put_number(entry, "settled", clock_from_timespec(status.st_ctim));
        json_array_append(*entries, entry);
    }
    return NULL;
}

static struct error *locate_clone(const struct job *job, const struct location *volume,
                                  const struct private_copy *copy, struct location *clone)
{
    g_autofree char *path = location_of_clone(volume, copy->clone);
    return job_locate(job, path, clone);
}

/* What a program can tell of a tree, apart from the times of directories. */
static struct error *take_basis(const struct job *job, const struct location *clone, json_t **basis)
{
    TRY(job_list(job, clone, (struct export){.depth = -1, .hashes = true}, basis));
    FOR_ITEMS(entry, *basis) {
        json_object_del(entry, "inode");
        json_object_del(entry, "atime");
        if (has_word(entry, "type", "directory"))
            json_object_del(entry, "mtime");
    }
    return NULL;
}

static struct error *check_out(const struct job *job, const struct location *directory,
                               struct private_copy *copy)
{
    AUTO_LOCATION clone = {0};
    json_auto_t *expected = g_steal_pointer(&copy->basis), *found = NULL;
    TRY(locate_clone(job, directory, copy, &clone));
    TRY(expected ? take_basis(job, &clone, &found) : NULL);
    if (json_equal(expected, found))
        return NULL;
    workspace_close(&copy->workspace);
    g_clear_pointer(&copy->files, json_decref);
    TRY(workspace_open(directory->state, &copy->workspace));
    g_free(copy->path);
    copy->path =
        path_join(copy->workspace.path, *directory->inside ? path_name(directory->inside) : "root");
    struct sink *sink = sink_to_path(copy->path, true);
    TRY(sink->end(sink,
                  job_read(job, &clone, (struct export){.depth = -1, .bytes = true}, NULL, sink)));
    return survey(copy->path, NULL, &copy->files);
}

/* Nobody else lists an unmounted directory. One that is used again and again may be large. */
static struct error *list_on_store(const struct job *job, const struct location *directory,
                                   struct private_copy *copy)
{
    json_auto_t *listed = NULL;
    int64_t began = clock_steady();
    if (began < copy->next_listing)
        return NULL;
    TRY(job_list(job, directory, (struct export){.depth = -1}, &listed));
    int64_t ended = clock_steady();
    copy->next_listing = ended + MIN((ended - began) * LISTINGS_APART, LONGEST_UNLISTED);
    return NULL;
}

struct error *private_copy_begin(const struct job *job, const struct location *directory,
                                 struct private_copy *copy)
{
    TRY(directory->label ? list_on_store(job, directory, copy) : NULL);
    TRY(temporary_clone_begin(job, directory, false, &copy->hold, &copy->clone));
    if (directory->label)
        return check_out(job, directory, copy);
    g_free(copy->path);
    copy->path = location_of_clone(directory, copy->clone);
    return NULL;
}

static bool has_same_content(json_t *one, json_t *other)
{
    return one && other && agree_on(one, other, "type") && agree_on(one, other, "hash") &&
           agree_on(one, other, "target") && agree_on(one, other, "same_as");
}

static json_t *name_entry(json_t *entry, const char *verb)
{
    return json_pack("{sO sO sb}", "path", json_object_get(entry, "path"), "type",
                     json_object_get(entry, "type"), verb, true);
}

static struct error *send_removals(json_t *before, json_t *after, struct sink *sink)
{
    g_autoptr(GHashTable) present = entries_by_path(after);
    for (size_t i = json_array_size(before); i-- > 0;) {
        json_t *entry = json_array_get(before, i);
        g_autofree char *name = inventory_path("", entry);
        json_auto_t *removal = name_entry(entry, "remove");
        if (!has_same_content(entry, g_hash_table_lookup(present, name)))
            TRY(sink->entry(sink, removal));
    }
    return NULL;
}

/* The local copy may lack an owner or a label, so only what the program has changed is sent. */
static struct error *send_attributes(json_t *old, json_t *entry, struct sink *sink)
{
    static const char *const keys[] = {"mode", "uid", "gid", "mtime", "xattrs"};
    json_auto_t *change = name_entry(entry, "keep");
    size_t bare = json_object_size(change);
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        if (!agree_on(old, entry, keys[i]))
            json_object_set(change, keys[i], json_object_get(entry, keys[i]));
    if (json_object_size(change) == bare)
        return NULL;
    json_object_set(change, "atime", json_object_get(entry, "atime"));
    return sink->entry(sink, change);
}

static struct error *send_changes(const struct private_copy *copy, json_t *after, struct sink *sink)
{
    g_autoptr(GHashTable) known = entries_by_path(copy->files);
    TRY(send_removals(copy->files, after, sink));
    FOR_ITEMS(entry, after) {
        g_autofree char *name = inventory_path("", entry), *path = path_join(copy->path, name);
        json_t *old = g_hash_table_lookup(known, name);
        TRY(has_same_content(old, entry) ? send_attributes(old, entry, sink)
                                         : local_send_entry(path, entry, sink));
    }
    return NULL;
}

struct error *private_copy_collect(const struct job *job, const struct location *volume,
                                   struct private_copy *copy)
{
    AUTO_LOCATION clone = {0};
    json_auto_t *after = NULL;
    struct sink *sink = NULL;
    if (!volume->label)
        return NULL;
    TRY(survey(copy->path, copy->files, &after));
    if (!has_word(json_array_get(after, 0), "type", "directory"))
        return error_new(ERROR_MOUNT_BUSY, "the command has removed its own directory");
    TRY(locate_clone(job, volume, copy, &clone) ?: job_write(job, clone.existing, &sink));
    TRY(sink->end(sink, send_changes(copy, after, sink)));
    json_decref(copy->files);
    copy->files = g_steal_pointer(&after);
    return take_basis(job, &clone, &copy->basis);
}

void private_copy_end(struct private_copy *copy)
{
    hold_release(&copy->hold);
}

void private_copy_clear(struct private_copy *copy)
{
    private_copy_end(copy);
    workspace_close(&copy->workspace);
    json_decref(copy->files);
    json_decref(copy->basis);
    g_free(copy->path);
}
