/* What a file or a tree holds, on any filesystem.
 *
 * An inventory is a JSON array, parents first. Each item has "path", which is "" for the top, and
 * "type": "file" with "hash", "size" and "mtime"; "link" with "target"; or "directory". */
#pragma once

#include "ops/message.h"

/* A path that does not exist gives an empty one. A file with the inode, size and time that it has
 * in `earlier`, which may be NULL, is not read. That is no proof of its content. */
struct error *inventory_retake(const char *path, json_t *earlier, json_t **inventory);

/* In place of `earlier`: no file is read, and none needs a "hash". */
#define INVENTORY_UNHASHED json_true()

/* The sizes of its regular files. */
int64_t inventory_bytes(json_t *inventory);

/* From the entries of ops/sink.h, with their hashes. `top` is for messages. */
struct error *inventory_of_entries(json_t *entries, const char *top, json_t **inventory);

/* Regular files only, from the output of sha256sum, which it cuts up. */
struct error *inventory_parse_manifest(char *text, json_t **inventory);

enum comparison {
    COMPARE_ALL,
    COMPARE_FILES, /* only regular files count */
    COMPARE_REST,  /* `found` may lack items, as a tree that is half deleted does */
};

/* Describes the first difference in content, or gives NULL. `name` is the top's, for the text. */
char *inventory_difference(json_t *expected, json_t *found, enum comparison how, const char *name);

/* Adds the batch items that require all of it at a path. `flag`, unless NULL, is set on each. */
void inventory_add_conditions(json_t *inventory, const char *path, const char *flag, json_t *items);

struct error *inventory_copy_attributes(const char *from, const char *to);

struct error *inventory_check_no_mounts(json_t *inventory, const char *path);

/* Deletes what a fresh inventory of a local path names, sparing what has changed since. Sets *began
 * once anything is gone. */
struct error *inventory_delete(json_t *inventory, const char *path, bool *began);
/* One that is not empty gives ERROR_SOURCE_CHANGED. */
struct error *inventory_remove_directory(const char *path);

/* The names in a local directory, sorted. They are given after an error too. */
struct error *directory_names(const char *path, GPtrArray **names);

/* Removes a local scratch entry, which no inventory lists: see journal/scratch.h. */
void inventory_remove_scratch(const char *path);

char *inventory_path(const char *top, json_t *item);
