/* The members of the S3 back end's store_ops, which store.h describes, and some of their steps. */
#pragma once

#include "store/s3/call.h"

static inline struct s3_store *s3_of(struct store *store)
{
    return (struct s3_store *)store;
}

/* Its objects are the files of a real directory tree, as with `rclone serve s3`. */
static inline bool s3_serves_files(const struct s3_store *s3)
{
    return store_has(&s3->store, STORE_WRITES_IN_PLACE);
}

struct error *s3_stat(struct store *store, const char *key, struct store_item *item);
struct error *s3_get(struct store *store, const char *key, int64_t offset, int64_t size,
                     const struct store_sink *sink, struct store_item *seen);
struct error *s3_list(struct store *store, const char *key, struct store_listing *entries);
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

/* XML has no way to write most control characters, and parsers change the line ends. */
bool s3_fits_in_xml(const char *text);
/* Sets `call` up, and leaves the reply to DeleteObjects of that many <Object> elements in it. */
struct error *s3_delete_objects(struct s3_store *s3, struct s3_call *call, const char *objects,
                                unsigned count, bool quiet);

/* As s3_stat of call->key, and leaves the reply in the call. */
struct error *s3_head(struct s3_store *s3, struct s3_call *call, struct store_item *item);

/* The calls with a condition in any spelling. The copy is one request, and needs `stored`. */
struct error *s3_put_if(struct store *store, const char *key, const struct store_source *source,
                        struct s3_condition condition, struct store_item *stored);
struct error *s3_copy_if(struct store *store, const struct store_range *from, const char *to,
                         struct s3_condition condition, struct store_item *stored);
struct error *s3_upload_finish_if(struct store *store, const struct store_upload *upload,
                                  const struct stamp *tags, unsigned count,
                                  struct s3_condition condition, struct store_item *stored);

void s3_call_copy_source(const struct s3_store *s3, struct s3_call *call, const char *key);
/* Performs a call that copies `from`, whose headers it adds. `head` is as in conditions.h. */
struct error *s3_perform_copy(struct s3_store *s3, struct s3_call *call,
                              const struct store_range *from, struct s3_call *head);

/* Like s3_upload_begin, for a call that has its key and the new object's headers. */
struct error *s3_upload_begin_with(struct s3_store *s3, struct s3_call *call, char **id);
/* Adds the parameter that names the upload. */
void s3_call_upload(struct s3_call *call, const char *id);
