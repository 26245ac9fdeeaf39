/* The members of the Azure back end's store_ops, which store.h describes, and some of their steps.
 */
#pragma once

#include "store/azure/call.h"

/* read.c */
struct error *azure_connect(struct store *store);
struct error *azure_list(struct store *store, const char *key, struct store_listing *listing);
struct error *azure_stat(struct store *store, const char *key, struct store_item *item);
struct error *azure_get(struct store *store, const char *key, int64_t offset, int64_t size,
                        const struct store_sink *sink, struct store_item *seen);
/* As azure_stat of call->key, and leaves the reply in the call. */
struct error *azure_head(struct azure_store *azure, struct azure_call *call,
                         struct store_item *item);
/* As store_look, but it reports a blob that stands for a directory too. */
struct error *azure_look(struct azure_store *azure, const char *key, struct store_item *item);

/* write.c */
struct error *azure_put(struct store *store, const char *key, const struct store_source *source,
                        const struct store_item *expect, struct store_item *stored);
/* Adds the MD5 of these bytes, which are the call's body except in a trial. */
struct error *azure_call_md5(struct azure_store *azure, struct azure_call *call,
                             const struct store_source *bytes, struct sha256 *sha256);
void azure_call_mtime(struct azure_call *call, int64_t mtime);
/* Performs a call that makes a blob. Sets the stamp and the time of `stored`, unless it is NULL. */
struct error *azure_write(struct azure_store *azure, struct azure_call *call,
                          const struct store_item *expect, struct store_item *stored);

/* remove.c */
struct error *azure_remove(struct store *store, const char *key);
struct error *azure_remove_many(struct store *store, const char *const *keys, size_t count,
                                struct error **refusals);
/* Only if it is still as it was found. */
struct error *azure_remove_found(struct azure_store *azure, const char *key,
                                 const struct store_item *found);

/* blocks.c */
struct error *azure_upload_begin(struct store *store, const char *key, int64_t mtime, char **id);
struct error *azure_upload_part(struct store *store, const struct store_upload *upload,
                                unsigned number, const struct store_source *source,
                                const struct store_range *range, struct stamp *tag);
struct error *azure_upload_finish(struct store *store, const struct store_upload *upload,
                                  const struct stamp *tags, unsigned count,
                                  const struct store_item *expect, struct store_item *stored);
struct error *azure_upload_abort(struct store *store, const struct store_upload *upload);
/* The two ways to make a part of a range, as source.h describes them. */
typedef struct error *azure_range_sender(struct azure_store *azure,
                                         const struct store_upload *upload, unsigned number,
                                         const struct store_range *range, struct stamp *tag);
azure_range_sender azure_part_by_url, azure_part_by_download;
/* As azure_upload_finish, for a call that has only the new blob's headers. */
struct error *azure_commit(struct azure_store *azure, struct azure_call *call,
                           const struct store_upload *upload, const struct stamp *tags,
                           unsigned count, const struct store_item *expect,
                           struct store_item *stored);
/* For a trial: sends the first part under the MD5 of other bytes. */
struct error *azure_damaged_part(struct store *store, const struct store_upload *upload,
                                 const struct store_source *bytes);

/* copy.c */
struct error *azure_copy(struct store *store, const struct store_range *from, const char *to,
                         const struct store_item *expect, struct store_item *stored);
/* For a trial: without the looks that make up for a server that ignores the stamp. */
struct error *azure_copy_unseen(struct store *store, const struct store_range *from,
                                const char *to);

/* trials.c */
struct error *azure_trial(struct store *store, enum store_capability capability, unsigned *found);
