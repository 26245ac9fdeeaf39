#include "tests/core/model.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/path.h"
#include "tests/core/run.h"

static unsigned hash_start(const void *bytes)
{
    size_t size;
    const unsigned char *data = g_bytes_get_data((GBytes *)bytes, &size);
    unsigned hash = size;
    for (size_t i = 0; i < MIN(size, 32); i++)
        hash = hash * 33 + data[i];
    return hash;
}

GBytes *bytes_intern(GBytes *bytes)
{
    static GHashTable *known;
    known = known ?: g_hash_table_new(hash_start, g_bytes_equal);
    GBytes *twin = g_hash_table_lookup(known, bytes);
    if (twin)
        g_bytes_unref(bytes);
    else
        g_hash_table_add(known, bytes);
    return twin ?: bytes;
}

GBytes *bytes_intern_often(GBytes *bytes)
{
    static GHashTable *twins; /* by address */
    twins = twins ?: g_hash_table_new(NULL, NULL);
    if (!g_hash_table_contains(twins, bytes))
        g_hash_table_insert(twins, bytes, bytes_intern(g_bytes_ref(bytes)));
    return g_hash_table_lookup(twins, bytes);
}

GBytes *bytes_of_text(const char *text)
{
    return bytes_intern(g_bytes_new(text, strlen(text)));
}

GBytes *bytes_of_noise(int64_t fill, size_t size)
{
    uint64_t *words = g_new(uint64_t, size / 8 + 1), state = fill;
    for (size_t i = 0; i <= size / 8; i++) {
        state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
        words[i] = state ^ state >> 32;
    }
    return bytes_intern(g_bytes_new_take(words, size));
}

GBytes *bytes_patched(GBytes *base, size_t size, GBytes *patch, size_t offset)
{
    char *bytes = g_malloc0(size + 1);
    if (g_bytes_get_size(base))
        memcpy(bytes, g_bytes_get_data(base, NULL), MIN(size, g_bytes_get_size(base)));
    if (patch && g_bytes_get_size(patch))
        memcpy(bytes + offset, g_bytes_get_data(patch, NULL), g_bytes_get_size(patch));
    return bytes_intern(g_bytes_new_take(bytes, size));
}

const char *bytes_describe(GBytes *bytes)
{
    return bytes ? g_strdup_printf("<%zu bytes, %08x>", g_bytes_get_size(bytes),
                                   (unsigned)XXH3_64bits(g_bytes_get_data(bytes, NULL),
                                                         g_bytes_get_size(bytes)))
                 : "nothing";
}

const char *path_below(const char *directory, const char *name)
{
    g_autofree char *path = g_strconcat(directory, *directory && *name ? "/" : "", name, NULL);
    return g_intern_string(path);
}

const char *path_above(const char *path)
{
    g_autofree char *parent = path_parent(path);
    return g_intern_string(parent);
}

int64_t model_new_number(void)
{
    static int64_t last;
    return ++last;
}

struct model_tree *model_new_tree(void)
{
    struct model_tree *tree = g_new(struct model_tree, 1);
    tree->count = 0, tree->default_acl = 0;
    return tree;
}

struct name *model_find(const struct model_tree *tree, const char *path)
{
    EACH_NAME(name, tree)
        if (name->path[0] == path[0] && g_str_equal(name->path, path))
            return (struct name *)name;
    return NULL;
}

struct name *model_find_inode(const struct model_tree *tree, int64_t inode)
{
    EACH_NAME(name, tree)
        if (name->inode == inode)
            return (struct name *)name;
    return NULL;
}

bool model_is_directory(const struct model_tree *tree, const char *path)
{
    const struct name *name = model_find(tree, path);
    return !*path || (name && S_ISDIR(name->mode));
}

bool model_is_file(const struct model_tree *tree, const char *path)
{
    const struct name *name = model_find(tree, path);
    return name && S_ISREG(name->mode);
}

unsigned model_count_links(const struct model_tree *tree, int64_t inode)
{
    unsigned count = 0;
    EACH_NAME(name, tree)
        count += name->inode == inode;
    return count;
}

int64_t model_default_acl(const struct model_tree *tree, const char *directory)
{
    const struct name *name = model_find(tree, directory);
    return name ? name->default_acl : tree->default_acl;
}

void model_put(struct model_tree *tree, struct name name)
{
    struct name *at = tree->names, *end = at + tree->count;
    name.path = g_intern_string(name.path);
    while (at < end && strcmp(at->path, name.path) < 0)
        at++;
    if (at == end || at->path != name.path) {
        REQUIRE(tree->count++ < TREE_CAPACITY, "the model is full");
        memmove(at + 1, at, (end - at) * sizeof *at);
    }
    *at = name;
}

void model_update(struct model_tree *tree, struct name name)
{
    EACH_NAME(other, tree) {
        name.path = other->path;
        if (other->inode == name.inode)
            *other = name;
    }
}

void model_drop(struct model_tree *tree, const char *path)
{
    unsigned kept = 0;
    EACH_NAME(name, tree)
        if (!path_within(name->path, path))
            tree->names[kept++] = *name;
    tree->count = kept;
}

void model_graft(struct model_tree *tree, const char *to, const struct model_tree *source,
                 const char *from, bool new_inodes)
{
    struct model_tree copy = *source;
    for (unsigned i = 0; i < copy.count; i++) {
        struct name name = copy.names[i];
        if (!path_within(name.path, from) || (new_inodes && S_ISREG(name.mode) && !name.data))
            continue;
        if (new_inodes && name.inode > 0) { /* negative ones are new already */
            struct name renumbered = name;
            renumbered.inode = -model_new_number();
            EACH_NAME(other, &copy)
                other->inode = other->inode == name.inode ? renumbered.inode : other->inode;
            name = renumbered;
        }
        const char *rest = name.path + strlen(from);
        name.path = path_below(to, rest + (*rest == '/'));
        name.inode = ABS(name.inode);
        if (*name.path)
            model_put(tree, name);
    }
}

static int check_place(const struct model_tree *tree, const char *path)
{
    return !*path ? EINVAL : model_is_directory(tree, path_above(path)) ? 0 : ENOENT;
}

int model_add(struct model_tree *tree, struct name name)
{
    int errnum = check_place(tree, name.path) ?: model_find(tree, name.path) ? EEXIST : 0;
    if (!errnum)
        model_put(tree, name);
    return errnum;
}

int model_make(struct model_tree *tree, const char *path, uint32_t mode, GBytes *data)
{
    struct name name = {.path = path, .inode = model_new_number(), .mode = mode, .data = data};
    int64_t inherited = model_default_acl(tree, path_above(path));
    if (!S_ISLNK(mode)) {
        name.mode &= S_IFMT | (inherited ? inherited & 0777 : 0755);
        name.acl = ACL_OF_DEFAULT(inherited);
        name.default_acl = S_ISDIR(mode) ? inherited : 0;
    }
    return model_add(tree, name);
}

static bool has_children(const struct model_tree *tree, const char *path)
{
    EACH_NAME(name, tree)
        if (path_within(name->path, path) && !g_str_equal(name->path, path))
            return true;
    return false;
}

int model_remove(struct model_tree *tree, const char *path, bool recursive)
{
    if (!model_find(tree, path))
        return ENOENT;
    if (!recursive && has_children(tree, path))
        return ENOTEMPTY;
    model_drop(tree, path);
    return 0;
}

int model_rename(struct model_tree *tree, const char *from, const char *to, unsigned flags)
{
    const struct name *source = model_find(tree, from), *target = model_find(tree, to);
    bool exchange = flags == RENAME_EXCHANGE;
    if (!source || check_place(tree, to) || (exchange && !target))
        return ENOENT;
    if (target && flags == RENAME_NOREPLACE)
        return EEXIST;
    if (target && target->inode == source->inode)
        return 0;
    if (path_within(to, from) || path_within(from, to))
        return EINVAL;
    if (target && !exchange && S_ISDIR(source->mode) != S_ISDIR(target->mode))
        return S_ISDIR(source->mode) ? ENOTDIR : EISDIR;
    if (target && !exchange && has_children(tree, to))
        return ENOTEMPTY;
    struct model_tree before = *tree;
    model_drop(tree, from);
    model_drop(tree, to);
    model_graft(tree, to, &before, from, false);
    if (exchange)
        model_graft(tree, from, &before, to, false);
    return 0;
}

static int make_directories(struct model_tree *tree, const char *path)
{
    if (!*path || model_find(tree, path))
        return model_is_directory(tree, path) ? 0 : ENOTDIR;
    return make_directories(tree, path_above(path)) ?: model_make(tree, path, S_IFDIR | 0777, NULL);
}

static int copy(struct model_tree *tree, const char *from, const char *to)
{
    if (!model_find(tree, from) || check_place(tree, to) || path_within(to, from))
        return EINVAL;
    if (model_find(tree, to) && (model_is_directory(tree, from) || model_is_directory(tree, to)))
        return EEXIST;
    model_graft(tree, to, tree, from, true);
    return 0;
}

/* Unlike rename(2), this takes the old name away if the new one is a link to the same file. */
static int move(struct model_tree *tree, const char *from, const char *to)
{
    const struct name *source = model_find(tree, from), *target = model_find(tree, to);
    return source && target && source != target && source->inode == target->inode
               ? model_remove(tree, from, false)
               : model_rename(tree, from, to, 0);
}

/* A batch cannot tell what is behind a symbolic link. */
static bool has_link_above(const struct model_tree *tree, const char *path)
{
    const struct name *above = *path ? model_find(tree, path_above(path)) : NULL;
    return above ? S_ISLNK(above->mode) : *path && has_link_above(tree, path_above(path));
}

int model_do_line(struct model_tree *tree, const char *line)
{
    g_auto(GStrv) words = g_strsplit(line, ":", 3);
    const char *verb = words[0], *path = words[1], *to = words[2];
    if (g_str_equal(verb, "absent"))
        return model_find(tree, path) || has_link_above(tree, path) ? EEXIST : 0;
    if (g_str_equal(verb, "present"))
        return model_find(tree, path) ? 0 : ENOENT;
    if (g_str_equal(verb, "mkdir"))
        return make_directories(tree, path);
    if (g_str_equal(verb, "remove"))
        return model_remove(tree, path, true);
    if (g_str_equal(verb, "exchange"))
        return model_rename(tree, path, to, RENAME_EXCHANGE);
    return g_str_equal(verb, "copy") ? copy(tree, path, to) : move(tree, path, to);
}

static const char *first_name(const struct model_tree *tree, const struct name *name)
{
    return model_find_inode(tree, name->inode)->path;
}

static const char *describe(const struct model_tree *tree, const struct name *name)
{
    if (!name)
        return "nothing";
    return g_strdup_printf(
        "mode %" PRIo64 ", ACLs %" PRIo64 " and %" PRIo64 ", %s, note %s, mtime %" PRId64
        ", first name %s%s",
        name->mode, name->acl, name->default_acl,
        name->read_error ? g_strerror(name->read_error) : bytes_describe(name->data),
        bytes_describe(name->note), name->mtime, first_name(tree, name),
        name->links
            ? g_strdup_printf(", size %" PRId64 ", %" PRId64 " links", name->size, name->links)
            : "");
}

static bool has_content(const struct name *found, GBytes *data, GHashTable *destroyed)
{
    if (found->read_error)
        return destroyed && g_hash_table_contains(destroyed, data);
    return S_ISDIR(found->mode) ||
           (found->size == (int64_t)g_bytes_get_size(data) && (found->data ?: data) == data);
}

char *model_compare(const struct model_tree *expected, const struct model_tree *found,
                    GHashTable *destroyed)
{
    GString *lines = g_string_new(NULL);
    EACH_NAME(wanted, expected) {
        const struct name *name = model_find(found, wanted->path);
        if (!name || name->mode != wanted->mode || !has_content(name, wanted->data, destroyed) ||
            name->acl != wanted->acl || name->default_acl != wanted->default_acl ||
            name->note != wanted->note || (wanted->mtime && name->mtime != wanted->mtime) ||
            first_name(found, name) != first_name(expected, wanted) ||
            (!S_ISDIR(name->mode) && name->links != model_count_links(found, name->inode)))
            g_string_append_printf(lines, "\n  %s: expected %s; found %s", wanted->path,
                                   describe(expected, wanted), describe(found, name));
    }
    EACH_NAME(name, found)
        if (!model_find(expected, name->path))
            g_string_append_printf(lines, "\n  %s: expected nothing; found %s", name->path,
                                   describe(found, name));
    return g_string_free(lines, lines->len == 0);
}
