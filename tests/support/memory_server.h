/* A server that lies in memory. Tests read and change its files as an outside writer would, and
 * any number of stores can be connected to it. Any thread may call. */
#pragma once

#include "store/store.h"

/* With none, it is like a local directory. Each of the others is seen on some real server. */
enum memory_trait {
    MEMORY_OBJECTS = 1 << 0,       /* "objects": like S3 */
    MEMORY_CLEAR_TEXT = 1 << 1,    /* "clear-text": no secure channel */
    MEMORY_CLOCK_BEHIND = 1 << 2,  /* "clock-behind": by three hours */
    MEMORY_NO_OVERWRITE = 1 << 3,  /* "no-overwrite": rename replaces no file */
    MEMORY_NO_TIMES = 1 << 4,      /* "no-times": they cannot be set */
    MEMORY_NO_LINKS = 1 << 5,      /* "no-links": neither link nor rename_new */
    MEMORY_NO_MODES = 1 << 6,      /* "no-modes" */
    MEMORY_COARSE = 1 << 7,        /* "coarse": stamps have seconds, and in listings minutes */
    MEMORY_FOLDS_CASE = 1 << 8,    /* "folds-case" */
    MEMORY_NO_CONDITIONS = 1 << 9, /* "no-conditions": objects ignore those on their targets */
    MEMORY_ONLY_PUT_IF = 1 << 10,  /* "only-put-if": copies and uploads in parts ignore them */
    MEMORY_NO_HASHES = 1 << 11,    /* "no-hashes": uploads of objects are not checked */
    MEMORY_IN_PLACE = 1 << 12,     /* "in-place": an object is gone as soon as a put to it begins */
    MEMORY_JOINS_BLINDLY = 1 << 13,  /* "joins-blindly": only uploads in parts ignore conditions */
    MEMORY_NO_PART_COPIES = 1 << 14, /* "no-part-copies" */
    MEMORY_BLOCKS = 1 << 15, /* "blocks": parts belong to their key, and any write discards them */
    MEMORY_NEW_ETAGS = 1 << 16,   /* "new-etags": each write gets another, even a copy */
    MEMORY_BENDS_PATHS = 1 << 17, /* "bends-paths": keys with a backslash are refused */
    MEMORY_NO_FLUSH = 1 << 18,    /* "no-flush" */
    MEMORY_NO_APPEND = 1 << 19,   /* "no-append" */
};

/* A file or a directory. Only the back end looks inside, and only under the server's lock. */
struct memory_node {
    GBytes *data;    /* NULL for a directory */
    int64_t written; /* by the server's clock */
    int64_t mtime;
    struct stamp etag;
    unsigned mode, uid, gid;
    bool is_archived;
};

struct memory_server;

/* Takes the names of traits between "+". Returns NULL if one is unknown. */
struct memory_server *memory_server_new(const char *traits);
/* The same names and bytes under new stamps. */
struct memory_server *memory_server_copy(struct memory_server *server);
void memory_server_free(struct memory_server *server);
bool memory_server_has(const struct memory_server *server, enum memory_trait trait);

/* The keys of all files below a directory, in order. */
GPtrArray *memory_server_keys(struct memory_server *server, const char *directory);
/* NULL unless it is a file. */
GBytes *memory_server_get(struct memory_server *server, const char *key);
/* Makes missing parents. With NULL it deletes the file. */
void memory_server_put(struct memory_server *server, const char *key, GBytes *data);
/* The permission bits, or -1 for a missing name. */
int memory_server_mode(struct memory_server *server, const char *key);

/* From now on only so many more bytes fit. A name takes some too, and parts of uploads count. */
void memory_server_leave_room(struct memory_server *server, int64_t room);
void memory_server_lift_limit(struct memory_server *server);
int64_t memory_server_room(struct memory_server *server);
/* How often something has not fitted since the last call. */
unsigned memory_server_take_refusals(struct memory_server *server);

/* The object cannot be read or copied until it is replaced, or all are restored. */
void memory_server_archive(struct memory_server *server, const char *key);
void memory_server_restore(struct memory_server *server);
/* How often an archived object has been asked for since the last call. */
unsigned memory_server_take_archive_refusals(struct memory_server *server);

/* The rest is for the back end, and needs the lock. That is no mutex, so that the scheduler of
 * tests/core does not switch threads there. */
struct memory_server *memory_lock(struct memory_server *server);
void memory_unlock(struct memory_server **server);
#define MEMORY_LOCKED(server)                                                                      \
    __attribute__((cleanup(memory_unlock), unused)) struct memory_server *locked =                 \
        memory_lock(server)

#define MEMORY_NAME_SIZE 64
/* Fails as a full store does unless so many more bytes fit. */
struct error *memory_admit(struct memory_server *server, const char *key, size_t size);

/* Fails unless the node is a file whose bytes can be had. */
struct error *memory_check_readable(struct memory_server *server, const char *key,
                                    const struct memory_node *node);

struct memory_node *memory_find(struct memory_server *server, const char *key);
/* Replaces what had the name. The node may have other names; with NULL it is a new one. */
struct memory_node *memory_add(struct memory_server *server, const char *key,
                               struct memory_node *node);
void memory_remove(struct memory_server *server, const char *key);
/* All keys below a directory as they are spelled, in order. */
GPtrArray *memory_below(struct memory_server *server, const char *directory);
/* Gives a file new content and a new stamp. An mtime of 0 leaves that to the server. */
void memory_write(struct memory_server *server, struct memory_node *node, GBytes *data,
                  int64_t mtime);
void memory_node_release(void *node);
struct store_item memory_describe(const struct memory_server *server,
                                  const struct memory_node *node, bool in_listing);
/* The parts of unfinished uploads, as GBytes by "KEY//ID/NUMBER". Part 0 shows that it exists. */
GHashTable *memory_parts(struct memory_server *server);
/* Those of one upload, or with an id of "" those of all uploads to the key. */
void memory_discard_parts(struct memory_server *server, const char *key, const char *id);
