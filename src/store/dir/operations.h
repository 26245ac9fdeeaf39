/* Members of the directory back end's store_ops, which store.h describes. */
#pragma once

#include "store/dir/path.h"
#include "store/unflushed.h"

struct error *dir_get(struct store *store, const char *key, int64_t offset, int64_t size,
                      const struct store_sink *sink, struct store_item *seen);
struct error *dir_put(struct store *store, const char *key, const struct store_source *source,
                      const struct store_item *expect, struct store_item *stored);
struct error *dir_append(struct store *store, const char *key, const struct store_source *source,
                         struct store_item *stored);

struct error *dir_set_time(struct store *store, const char *key, int64_t mtime);
struct error *dir_set_mode(struct store *store, const char *key, unsigned mode, const char *acl_of);
struct error *dir_set_owner(struct store *store, const char *key, uint32_t uid, uint32_t gid);
