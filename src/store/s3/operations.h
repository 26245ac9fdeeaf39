/* The members of the S3 back end's store_ops, which store.h describes. */
#pragma once

#include "store/s3/call.h"

#define S3_LEGACY_MARKER "_$folder$"

static inline struct s3_store *s3_of(struct store *store)
{
    return (struct s3_store *)store;
}

struct error *s3_stat(struct store *store, const char *key, struct store_item *item);
struct error *s3_get(struct store *store, const char *key, int64_t offset, int64_t size,
                     const struct store_sink *sink, struct store_item *seen);
struct error *s3_list(struct store *store, const char *key, GPtrArray *entries);
struct error *s3_put(struct store *store, const char *key, const struct store_source *source,
                     const struct store_item *expect, struct store_item *stored);
struct error *s3_copy(struct store *store, const struct store_range *from, const char *to,
                      const struct store_item *expect, struct store_item *stored);
struct error *s3_remove(struct store *store, const char *key);
struct error *s3_remove_many(struct store *store, const char *const *keys, size_t count,
                             struct error **refusals);
struct error *s3_upload_begin(struct store *store, const char *key, int64_t mtime, char **id);
struct error *s3_upload_part(struct store *store, const struct store_upload *upload,
                             unsigned number, const struct store_source *source,
                             const struct store_range *range, struct stamp *tag);
struct error *s3_upload_finish(struct store *store, const struct store_upload *upload,
                               const struct stamp *tags, unsigned count,
                               const struct store_item *expect, struct store_item *stored);
struct error *s3_upload_abort(struct store *store, const struct store_upload *upload);
struct error *s3_trial(struct store *store, enum store_capability capability, unsigned *found);

/* For a call that makes an object under its key: adds the storage class and the encryption, and
 * refuses what this server would get wrong. */
struct error *s3_prepare_object(struct s3_store *s3, struct s3_call *call);

/* Makes an object without those checks, and without the care for SeaweedFS's cleaner. `claimed` is
 * as in struct s3_call. */
struct error *s3_put_directly(struct s3_store *s3, const char *key, const char *text,
                              const struct s3_payload *claimed);

struct s3_page {
    const char *prefix, *token;
    bool recursive, only_first;
};
/* Sets `call` up, and leaves a page of ListObjectsV2 in it. */
struct error *s3_ask_for_page(struct s3_store *s3, struct s3_call *call, struct s3_page page);

/* Whether any key starts with the key and a slash. */
struct error *s3_holds_an_object(struct s3_store *s3, const char *key, bool *found);

void s3_call_copy_source(const struct s3_store *s3, struct s3_call *call,
                         const struct store_range *from);
/* Performs a call that copies `from`, whose headers it adds. */
struct error *s3_perform_copy(struct s3_store *s3, struct s3_call *call,
                              const struct store_range *from);

/* Where a server may list directories that hold nothing, each is asked for its first object. */
void s3_recognise_server(struct s3_store *s3, const struct http_reply *reply);
struct error *s3_drop_empty_prefixes(struct s3_store *s3, const char *directory,
                                     GPtrArray *entries);

/* Like s3_upload_begin, for a call that has its key and the new object's headers. */
struct error *s3_upload_begin_with(struct s3_store *s3, struct s3_call *call, char **id);
