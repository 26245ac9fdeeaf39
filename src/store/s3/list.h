/* The pages of ListObjectsV2. */
#pragma once

#include "store/objects/page.h"
#include "store/s3/call.h"

/* Adds a <ListBucketResult>; a file without an ETag gets an empty stamp. `token` then points into
 * it, or is NULL after the last page. */
struct error *s3_listing_add_page(struct page *listing, const xml *page, bool is_recursive,
                                  const char **token);

struct s3_page {
    const char *prefix, *token;
    bool recursive, only_first;
};
/* Sets `call` up, and leaves a page of ListObjectsV2 in it. */
struct error *s3_ask_for_page(struct s3_store *s3, struct s3_call *call, struct s3_page page);

/* Whether any key starts with the key and a slash. */
struct error *s3_holds_an_object(struct s3_store *s3, const char *key, bool *found);
/* Whether a listing proves that there is no such key. */
struct error *s3_is_unlisted(struct s3_store *s3, const char *key, bool *is_missing);
