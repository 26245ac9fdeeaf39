/* The entries of one directory, in little memory however many they are. A back end adds them in any
 * order. Once that is over they are read in the order of their names. Only one thread at a time may
 * call. */
#pragma once

#include "store/store.h"

/* A long one goes to a file in `directory`: see base/shelf.h. */
struct store_listing *store_listing_new(const char *directory);
/* One that counts all entries, but keeps only those of this name. */
struct store_listing *store_listing_for_name(const char *name);
void store_listing_free(struct store_listing *listing);
typedef struct store_listing store_listing_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(store_listing_t, store_listing_free)

/* Makes it add one to the counter for each entry, for other threads to see. */
void store_listing_report_to(struct store_listing *listing, atomic_llong *counter);

/* Drops a name that could lead elsewhere, and refuses one past the limit. */
struct error *store_listing_add(struct store_listing *listing, const char *name,
                                const struct store_item *item);
/* For an array of struct store_entry. */
struct error *store_listing_add_all(struct store_listing *listing, const GPtrArray *entries);
/* Gives all files this stamp, for when their own have turned out to be wrong. */
void store_listing_replace_stamps(struct store_listing *listing, struct stamp stamp);
unsigned store_listing_count(const struct store_listing *listing);

/* The caller owns the entry, which is NULL after the last. An object store may have a file and a
 * directory of one name, and then the directory comes first. */
struct error *store_listing_next(struct store_listing *listing, struct store_entry **entry);
/* Prefers a file to a directory. A name that is not listed gives the type STORE_NOTHING. */
struct error *store_listing_find(struct store_listing *listing, const char *name,
                                 struct store_item *item);
