/* The members of the WebDAV back end's store_ops, which store.h describes, and their second looks.
 */
#pragma once

#include "store/webdav/call.h"

struct error *webdav_stat(struct store *store, const char *key, struct store_item *item);
struct error *webdav_list(struct store *store, const char *key, struct store_listing *entries);
/* All that the server reports in a directory, also what a listing leaves out. */
struct error *webdav_count(struct store *store, const char *key, size_t *members);

/* Take the outcome of a call, which may be NULL, and refine a vague one by a second look. */
struct error *webdav_absent_unless(struct store *store, const struct webdav_call *call,
                                   const char *key, enum store_type type, struct error *outcome);
struct error *webdav_absent_without_parent(struct store *store, const struct webdav_call *call,
                                           const char *key, struct error *outcome);
struct error *webdav_conflict_if_taken(struct store *store, const struct webdav_call *call,
                                       const char *key, struct error *outcome);
/* For webdav_absent_unless: anything that exists will do. */
#define WEBDAV_ANY_TYPE STORE_NOTHING

/* For a server that would not refuse by itself: ERROR_ABSENT and ERROR_CONFLICT. */
struct error *webdav_require_parent(struct store *store, const char *key);
struct error *webdav_require_free(struct store *store, const char *key);

/* Finds the server's habits. Until then, it is taken to have none. */
struct error *webdav_trial(struct store *store, enum store_capability capability, unsigned *found);
bool webdav_has_habit(struct store *store, enum webdav_habit habit);

struct error *webdav_get(struct store *store, const char *key, int64_t offset, int64_t size,
                         const struct store_sink *sink, struct store_item *seen);

struct error *webdav_put(struct store *store, const char *key, const struct store_source *source,
                         const struct store_item *expect, struct store_item *stored);
struct error *webdav_append(struct store *store, const char *key, const struct store_source *source,
                            struct store_item *stored);

struct error *webdav_mkdir(struct store *store, const char *key);
struct error *webdav_rename(struct store *store, const char *from, const char *to);
struct error *webdav_remove(struct store *store, const char *key);
struct error *webdav_rmdir(struct store *store, const char *key);
