/* One directory of an object store, which lists its keys a page at a time. */
#pragma once

#include "store/store.h"

#define PAGE_KEYS 1000
#define PAGE_LEGACY_MARKER "_$folder$"

struct page {
    const char *prefix;      /* of the directory, from the top of the bucket */
    GPtrArray *entries;      /* struct store_entry */
    GHashTable *directories; /* owns the names added, with whether each has a legacy marker */
};

struct page page_new(const char *prefix);
void page_clear(struct page *page);
#define AUTO_PAGE __attribute__((cleanup(page_clear))) struct page

/* These take whole keys, and drop one that lies elsewhere. An empty object may mark a directory. */
void page_add_prefix(struct page *page, const char *key);
void page_add_object(struct page *page, const char *key, const struct store_item *item);

struct error *page_senseless(const char *what);

/* Fills the page that `token` names, which is NULL for the first. *next is NULL after the last. */
typedef struct error *page_reader(void *context, const char *token, struct page *page, char **next);
struct error *page_read_all(const char *prefix, page_reader *read, void *context,
                            struct store_listing *listing);
