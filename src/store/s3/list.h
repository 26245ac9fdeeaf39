/* The pages of ListObjectsV2. */
#pragma once

#include "store/s3/xml.h"

struct s3_listing {
    const char *prefix; /* of the directory, from the bucket's root */
    GPtrArray *entries;
    GHashTable *directories; /* names that were added, owned by the table */
    bool has_legacy_markers;
};

/* Adds a <ListBucketResult>. `token` then points into it, or is NULL after the last page. */
struct error *s3_listing_add_page(struct s3_listing *listing, const xml *page, const char **token);
