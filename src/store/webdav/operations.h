/* What the operations of the WebDAV back end are made of. They are as in store.h. */
#pragma once

#include "store/webdav/call.h"

struct error *webdav_stat(struct webdav_store *dav, const char *key, struct store_item *item);
struct error *webdav_list(struct webdav_store *dav, const char *key, GPtrArray *entries);
/* All that the server reports in a directory, also what a listing leaves out. */
struct error *webdav_count(struct webdav_store *dav, const char *key, size_t *members);

/* Take the outcome of a call, which may be NULL, and refine a vague one by a second look. */
struct error *webdav_absent_unless(struct webdav_store *dav, const struct webdav_call *call,
                                   const char *key, enum store_type type, struct error *outcome);
struct error *webdav_absent_without_parent(struct webdav_store *dav, const struct webdav_call *call,
                                           const char *key, struct error *outcome);
struct error *webdav_conflict_if_taken(struct webdav_store *dav, const struct webdav_call *call,
                                       const char *key, struct error *outcome);
/* For webdav_absent_unless: anything that exists will do. */
#define WEBDAV_ANY_TYPE STORE_NOTHING

struct error *webdav_download(struct webdav_store *dav, const char *key, int64_t offset,
                              int64_t size, const struct store_sink *sink, struct store_item *seen);

struct error *webdav_put(struct webdav_store *dav, const char *key,
                         const struct store_source *source);
struct error *webdav_append(struct webdav_store *dav, const char *key,
                            const struct store_source *source);

struct error *webdav_mkdir(struct webdav_store *dav, const char *key);
struct error *webdav_move(struct webdav_store *dav, const char *from, const char *to);
struct error *webdav_remove(struct webdav_store *dav, const char *key);
struct error *webdav_rmdir(struct webdav_store *dav, const char *key);
