/* The checkpoints under .stagefs on a store. Called without any journal's lock. */
#pragma once

#include "journal/checkpoint.h"
#include "remote/log_reader.h"

#define CHECKPOINTS STORE_META "/checkpoint"

char *checkpoint_key(const struct checkpoint_name *name);

/* As struct checkpoint_name, by commit. */
struct error *checkpoints_list(struct store *store, GArray **names);

/* Compresses and uploads an exported file, which it removes, and fills in name->sha256. The upload
 * goes by way of the key `scratch`. */
struct error *checkpoint_upload(struct store *store, const char *path, const char *scratch,
                                struct checkpoint_name *name);

/* The base from which the store's records go on, if they have been pruned. */
struct error *checkpoint_find_base(struct store *store, struct checkpoint_name *base);

/* Fills a new journal. The file goes to the source's stash. */
struct error *checkpoint_load(struct log_source source, struct journal *journal,
                              const struct checkpoint_name *name);
/* Fills it from the newest sound and announced checkpoint up to a commit, if there is any. The
 * records that it reads on the way go to the stash too. */
struct error *checkpoint_load_newest(struct log_source source, struct journal *journal,
                                     int64_t commit);
