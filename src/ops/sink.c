#include "ops/sink.h"

#include <errno.h>

#include "base/acl.h"
#include "base/io.h"
#include "base/meter.h"
#include "base/scope.h"

struct list_sink {
    struct sink sink;
    json_t *entries;
};

static struct error *append(struct sink *sink, json_t *entry)
{
    json_array_append(((struct list_sink *)sink)->entries, entry);
    return NULL;
}

struct error *sink_drop_bytes(G_GNUC_UNUSED struct sink *sink, G_GNUC_UNUSED const void *data,
                              G_GNUC_UNUSED size_t size)
{
    return NULL;
}

struct error *sink_free(struct sink *sink, struct error *error)
{
    g_free(sink);
    return error;
}

struct sink *sink_to_list(json_t *entries)
{
    return &NEW(struct list_sink, {append, sink_drop_bytes, sink_free}, entries)->sink;
}

struct error *sink_pour(struct sink *sink, int fd, const char *name)
{
    g_autofree char *buffer = g_malloc(MIB);
    for (ssize_t size; (size = read(fd, buffer, MIB)) != 0;)
        TRY(size < 0 ? error_system(errno, "read %s", name) : sink->bytes(sink, buffer, size) ?: meter_advance(size));
    return NULL;
}

json_t *entry_describe(const char *path, const struct node *node)
{
    const char *type = S_ISREG(node->mode)   ? "file"
                       : S_ISDIR(node->mode) ? "directory"
                       : S_ISLNK(node->mode) ? "link"
                                             : "special";
    json_t *entry = json_pack("{ss sI sI sI sI sI sI s[]}", "type", type, "mode",
                              (json_int_t)node->mode, "uid", (json_int_t)node->uid, "gid",
                              (json_int_t)node->gid, "size", S_ISDIR(node->mode) ? 0 : node->size,
                              "atime", node->atime, "mtime", node->mtime, "xattrs");
    field_put_text(entry, "path", path);
    field_put_number(entry, "rdev", node->rdev);
    return entry;
}

void entry_add_xattr(json_t *entry, const char *name, GBytes *value)
{
    json_t *xattr = list_add(json_object_get(entry, "xattrs"));
    field_put_text(xattr, "name", name);
    field_put_bytes(xattr, "value", value);
}

bool xattr_must_be_kept(const char *name)
{
    return acl_is_name(name) || g_str_has_prefix(name, "user.");
}

bool entry_note_links(json_t *entry, json_t *firsts)
{
    const char *inode = word_in(entry, "inode");
    json_t *first = json_object_get(firsts, inode);
    if (first)
        json_object_set(entry, "same_as", first);
    else if (*inode)
        json_object_set(firsts, inode, json_object_get(entry, "path"));
    return !first;
}

GHashTable *entries_by_path(json_t *entries)
{
    GHashTable *index = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    FOR_ITEMS(entry, entries)
        g_hash_table_insert(index, text_in(entry, "path") ?: g_strdup(""), entry);
    return index;
}
