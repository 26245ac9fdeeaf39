/* Something that lies on the store, by the store's own path. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/path.h"

#define ATTIC ".stagefs/attic"

/* A scratch entry shows whether two paths lead to one directory: it is made through one and looked
 * for through the other. It is a directory that holds one empty file, because a share may write
 * files back late, and an object store has no directories. */
#define SCRATCH_PREFIX ".stagefs-scratch-"
#define SCRATCH_FILE "empty"

/* Whether it is among stagefs's own files, where users of the store do not look. */
static inline bool path_is_hidden(const char *path)
{
    return path_within(path, ".stagefs");
}

/* No known store has a lower limit for the bytes of a name or a path. */
#define STORE_SHORT_PATH 128

enum place_kind {
    PLACE_DIRECTORY,
    PLACE_FILE,
    PLACE_PACKED, /* part of a pack; its path is the pack's, "+" and a number */
    PLACE_UPLOAD, /* an unfinished upload in parts, which cannot be read */
};

struct place {
    char *path;
    enum place_kind kind;
    int64_t ino; /* 0 for what belongs to no file, such as the attic */
    int64_t version, size, mtime;
    char *stamp; /* for an upload, the tags of its parts, between spaces */
    int64_t pack_offset;
    char *upload, *target; /* an upload's id, and the only name that it can get */
    int64_t noted;         /* when the row was written */
    bool hash_checked;     /* by the step that put it there */
    unsigned sharers;      /* its owners beside the first */
};

extern const char *const place_kind_names[PLACE_UPLOAD + 1];

struct place *place_copy(const struct place *place);
/* Saves the memory of a copy. All owners see a change, and only one thread may free them. */
struct place *place_share(const struct place *place);
void place_free(void *place);
GPtrArray *places_new(void);
/* It borrows them. */
GHashTable *places_by_path(const GPtrArray *places);

typedef struct place place_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(place_t, place_free)

/* The name of the object that holds its bytes. */
char *place_key(const struct place *place);

/* Where an outside writer's content is kept if the mount has the same path. A higher `count` gives
 * another name. */
char *place_conflict_path(const char *path, unsigned count);
#define CONFLICT_NOTICE "it was also written on the store; that content is kept as /%s"
