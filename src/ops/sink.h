/* A file or a tree on its way from one place to another: a local disk, a volume, or a connection.
 * Whoever reads the one passes entries and bytes to a sink, which writes the other.
 *
 * An entry is a JSON object with the keys of an item in ops/inventory.h, and with "mode", "uid",
 * "gid", "rdev", "atime" and "xattrs", a list of "name" and "value". Its "type" may also be
 * "special". Parents come first. A further name of a file has "same_as", the first one's path, and
 * no bytes.
 *
 * The table is an exception to the rule on callbacks, since either end may be in another process.
 * One thread calls it. */
#pragma once

#include "model/node.h"
#include "ops/message.h"

struct sink {
    struct error *(*entry)(struct sink *sink, json_t *entry);
    struct error *(*bytes)(struct sink *sink, const void *data,
                           size_t size); /* of the last entry */
    /* Takes the reader's error. Finishes the work if there is none, and frees the sink. */
    struct error *(*end)(struct sink *sink, struct error *error);
};

/* For a sink that wants no bytes, and for one that owns nothing. */
struct error *sink_drop_bytes(struct sink *sink, const void *data, size_t size);
struct error *sink_free(struct sink *sink, struct error *error);

/* Appends the entries to a list, and drops the bytes. */
struct sink *sink_to_list(json_t *entries);

/* Passes on what a descriptor has from here to its end. `name` is for messages. */
struct error *sink_pour(struct sink *sink, int fd, const char *name);

/* With its path, type and the attributes that stat gives. */
json_t *entry_describe(const char *path, const struct node *node);
void entry_add_xattr(json_t *entry, const char *name, GBytes *value);
/* An entry of a file with several names has an "inode", which tells it from others. This gives it
 * "same_as" if `firsts`, an object, has seen that before. Returns whether it is the first name. */
bool entry_note_links(json_t *entry, json_t *firsts);
/* The attributes that a copy must keep. Labels and the like belong to their filesystem, or need
 * rights, so those may be left behind. */
bool xattr_must_be_kept(const char *name);

/* It borrows the entries of a list, which may be NULL. */
GHashTable *entries_by_path(json_t *entries);
