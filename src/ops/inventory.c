#include "ops/inventory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/xattr.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/scope.h"
#include "fs/fs.h"
#include "journal/places.h"
#include "model/command.h"
#include "ops/local_tree.h"

char *inventory_path(const char *top, json_t *item)
{
    g_autofree char *path = text_in(item, "path");
    return path_join(top, path ? path : "");
}

/* A mount knows the hash without a read. Elsewhere the attribute could be anybody's. */
static struct error *hash_file(const char *path, struct sha256 *hash)
{
    *hash = (struct sha256){""};
    if (lgetxattr(path, XATTR_DAEMON, NULL, 0) > 0 &&
        lgetxattr(path, XATTR_SHA256, hash->hex, 64) == 64)
        return NULL;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    return fd < 0 ? error_system(errno, "%s", path) : error_wrap(io_copy(fd, -1, hash), "%s", path);
}

struct taking {
    json_t *inventory;
    const char *top;
    GHashTable *known; /* a path to its item in an earlier inventory */
    bool unhashed;
};

struct error *directory_names(const char *path, GPtrArray **names)
{
    struct dirent **entries = NULL;
    *names = g_ptr_array_new_with_free_func(g_free);
    int count = scandir(path, &entries, NULL, alphasort);
    if (count < 0)
        return error_system(errno, "%s", path);
    for (int i = 0; i < count; free(entries[i++]))
        if (path_name_is_safe(entries[i]->d_name))
            g_ptr_array_add(*names, g_strdup(entries[i]->d_name));
    free(entries);
    return NULL;
}

static struct error *add_item(const struct taking *taking, const char *name);

/* What a mount shows is all part of its tree, and a batch counts it. */
static bool is_scratch(const char *directory, const char *name)
{
    return g_str_has_prefix(name, SCRATCH_PREFIX) &&
           lgetxattr(directory, XATTR_DAEMON, NULL, 0) < 0;
}

static struct error *add_children(const struct taking *taking, const char *name, const char *path)
{
    g_autoptr(GPtrArray) children = NULL;
    TRY(directory_names(path, &children));
    FOR_EACH(char, child, children) {
        g_autofree char *below = path_join(name, child);
        TRY(is_scratch(path, child) ? NULL : add_item(taking, below));
    }
    return NULL;
}

static struct error *append_item(json_t *inventory, const char *name, uint32_t mode,
                                 const char *shown, json_t **result)
{
    if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode))
        return error_new(ERROR_INVALID,
                         "%s is a special file, which has no fingerprint: move it away", shown);
    field_put_text(*result = list_add(inventory), "type",
                   S_ISREG(mode)   ? "file"
                   : S_ISDIR(mode) ? "directory"
                                   : "link");
    field_put_text(*result, "path", name);
    return NULL;
}

static bool looks_like(json_t *item, const struct stat *status)
{
    return item && status->st_size == number_in(item, "size") &&
           (int64_t)status->st_ino == number_in(item, "ino") &&
           clock_from_timespec(status->st_mtim) == number_in(item, "mtime");
}

static struct error *add_item(const struct taking *taking, const char *name)
{
    g_autofree char *path = path_join(taking->top, name);
    struct stat status;
    struct sha256 hash;
    if (lstat(path, &status))
        return errno == ENOENT ? NULL : error_system(errno, "%s", path);
    json_t *item = NULL;
    TRY(append_item(taking->inventory, name, status.st_mode, path, &item));
    if (S_ISDIR(status.st_mode))
        return add_children(taking, name, path);
    field_put_number(item, "size", status.st_size);
    field_put_number(item, "mtime", clock_from_timespec(status.st_mtim));
    field_put_number(item, "ino", (int64_t)status.st_ino);
    g_autofree char *target = S_ISLNK(status.st_mode) ? g_file_read_link(path, NULL) : NULL;
    field_put_text(item, "target", target);
    json_t *earlier = g_hash_table_lookup(taking->known, name);
    if (S_ISREG(status.st_mode) && looks_like(earlier, &status)) {
        json_object_set(item, "hash", json_object_get(earlier, "hash"));
    } else if (S_ISREG(status.st_mode) && !taking->unhashed) {
        TRY(hash_file(path, &hash));
        field_put_hash(item, "hash", hash.hex);
    }
    return NULL;
}

struct error *inventory_retake(const char *path, json_t *earlier, json_t **inventory)
{
    g_autoptr(GHashTable) known = entries_by_path(earlier);
    *inventory = json_array();
    return add_item(&(struct taking){*inventory, path, known, earlier == INVENTORY_UNHASHED}, "");
}

int64_t inventory_bytes(json_t *inventory)
{
    int64_t bytes = 0;
    FOR_ITEMS(item, inventory)
        bytes += has_word(item, "type", "file")
                     ? CLAMP(number_in(item, "size"), 0, INT64_MAX - bytes)
                     : 0;
    return bytes;
}

struct error *inventory_of_entries(json_t *entries, const char *top, json_t **inventory)
{
    static const char *const keys[] = {"size", "mtime", "target", "hash"};
    *inventory = json_array();
    FOR_ITEMS(entry, entries) {
        json_t *item = NULL;
        g_autofree char *name = inventory_path("", entry), *path = inventory_path(top, entry);
        TRY(append_item(*inventory, name, number_in(entry, "mode"), path, &item));
        for (size_t i = 0; i < G_N_ELEMENTS(keys) && !has_word(item, "type", "directory"); i++)
            json_object_set(item, keys[i], json_object_get(entry, keys[i]));
    }
    return NULL;
}

/* sha256sum starts a line with a backslash if it has escaped the name. */
static bool parse_manifest_line(const char *line, json_t *item)
{
    bool escaped = *line == '\\';
    g_autofree char *hex = g_strndup(line += escaped, 64);
    struct sha256 hash;
    if (!sha256_parse(hex, &hash) || (line[64] != ' ' && line[64] != '\t') || !line[65])
        return false;
    const char *name = line + 65 + (line[65] == ' ' || line[65] == '*');
    while (g_str_has_prefix(name, "./"))
        name += 2;
    for (const char *at = name; escaped && (at = strchr(at, '\\')); at += 2)
        if (!at[1] || !strchr("\\nr", at[1]))
            return false;
    g_autofree char *path = escaped ? g_strcompress(name) : g_strdup(name);
    field_put_text(item, "path", path);
    field_put_hash(item, "hash", hash.hex);
    return path_is_safe(path);
}

struct error *inventory_parse_manifest(char *text, json_t **inventory)
{
    *inventory = json_array();
    int64_t number = 1;
    for (char *rest = text, *line; (line = strsep(&rest, "\n")); number++) {
        if (!*g_strchug(line) || *line == '#')
            continue;
        if (!parse_manifest_line(line, put_packed(list_add(*inventory), "{ss}", "type", "file")))
            return error_new(ERROR_USAGE,
                             "line %" PRId64
                             ": expected sha256sum's output, with names relative to the tree",
                             number);
    }
    return NULL;
}

static char *fingerprint_of(json_t *item)
{
    g_autofree char *target = text_in(item, "target");
    if (!item)
        return g_strdup("nothing");
    return has_word(item, "type", "file") ? text_in(item, "hash")
           : target                       ? g_strconcat("a link to ", target, NULL)
                                          : g_strdup("a directory");
}

static char *compare(const char *path, json_t *expected, json_t *found)
{
    g_autofree char *one = fingerprint_of(expected), *other = fingerprint_of(found);
    return g_strcmp0(one, other) ? g_strdup_printf("%s: expected %s, found %s", path, one, other)
                                 : NULL;
}

char *inventory_difference(json_t *expected, json_t *found, enum comparison how, const char *name)
{
    g_autoptr(GHashTable) unmatched = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    FOR_ITEMS(item, expected)
        g_hash_table_insert(unmatched, inventory_path(name, item), item);
    FOR_ITEMS(item, found) {
        g_autofree char *path = inventory_path(name, item);
        json_t *twin = g_hash_table_lookup(unmatched, path);
        bool counts = twin || how != COMPARE_FILES || has_word(item, "type", "file");
        char *difference = counts ? compare(path, twin, item) : NULL;
        if (difference)
            return difference;
        g_hash_table_remove(unmatched, path);
    }
    FOR_ITEMS(item, expected) {
        g_autofree char *path = inventory_path(name, item);
        if (how != COMPARE_REST && g_hash_table_contains(unmatched, path))
            return compare(path, item, NULL);
    }
    return NULL;
}

void inventory_add_conditions(json_t *inventory, const char *top, const char *flag, json_t *items)
{
    FOR_ITEMS(item, inventory) {
        g_autofree char *path = inventory_path(top, item);
        json_t *condition = put_packed(list_add(items), "{ss sO*}", "op", "present", "sha256",
                                       json_object_get(item, "hash"));
        field_put_text(condition, "path", path);
        if (item == json_array_get(inventory, 0))
            put_packed(condition, "{sI}", "count", (json_int_t)json_array_size(inventory) - 1);
        if (flag)
            put_packed(condition, "{sb sb}", "source", true, flag, true);
    }
}

struct error *inventory_copy_attributes(const char *from, const char *to)
{
    json_auto_t *entry = NULL;
    return local_describe(from, "", &entry) ?: local_set_attributes(to, entry);
}

/* Whatever is mounted there may be a view of the copy, and its name cannot be deleted anyway. */
struct error *inventory_check_no_mounts(json_t *inventory, const char *top)
{
    for (size_t index = 1; index < json_array_size(inventory); index++) {
        g_autofree char *path = inventory_path(top, json_array_get(inventory, index));
        struct statx status;
        if (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, 0, &status) == 0 &&
            (status.stx_attributes & STATX_ATTR_MOUNT_ROOT))
            return error_new(ERROR_MOUNT_BUSY, "%s is a mount point: unmount it first", path);
    }
    return NULL;
}

void inventory_remove_scratch(const char *path)
{
    g_autofree char *file = path_join(path, SCRATCH_FILE);
    unlink(file);
    rmdir(path);
}

/* A command that was killed may have left some. */
static void sweep_scratch(const char *path)
{
    g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
    for (const char *name; directory && (name = g_dir_read_name(directory));) {
        g_autofree char *child = path_join(path, name);
        if (g_str_has_prefix(name, SCRATCH_PREFIX))
            inventory_remove_scratch(child);
    }
}

struct error *inventory_remove_directory(const char *path)
{
    sweep_scratch(path);
    if (rmdir(path) == 0 || errno == ENOENT)
        return NULL;
    return errno == ENOTEMPTY
               ? error_new(ERROR_SOURCE_CHANGED, "%s has new files, so it stays", path)
               : error_system(errno, "delete %s", path);
}

static struct error *delete_item(json_t *item, const char *path)
{
    struct stat status;
    if (has_word(item, "type", "directory"))
        return inventory_remove_directory(path);
    if (lstat(path, &status) == 0 && !looks_like(item, &status))
        return error_new(ERROR_SOURCE_CHANGED, "%s has changed, so it stays", path);
    return unlink(path) && errno != ENOENT ? error_system(errno, "delete %s", path) : NULL;
}

struct error *inventory_delete(json_t *inventory, const char *top, bool *began)
{
    for (size_t index = json_array_size(inventory); index-- > 0; *began = true) {
        json_t *item = json_array_get(inventory, index);
        g_autofree char *path = inventory_path(top, item);
        TRY(delete_item(item, path));
    }
    return NULL;
}
