/* What proves that a file on the store is the one that the publisher means. These keep no state;
 * any thread may call, without the journal's lock. */
#pragma once

#include "publish/parts.h"

/* Whether users' files must be read back for want of other proof. verify=size does without. */
static inline bool uploads_lack_proof(const struct publish_parts *parts)
{
    return !parts->options->trust_sizes && !store_guards_uploads(parts->store);
}

/* For a copy that the server has made. One that it has joined from parts is read back, and removed
 * if it is wrong; *checked says whether it was read. With an empty hash the source is read too. */
struct error *check_copy(const struct publish_parts *parts, const struct store_range *from,
                         const char *sha256, const char *to, bool *checked);

/* To be called before a place, which may be NULL, is compared with what was found under `path`: see
 * content_recognise. */
struct error *place_recognise(const struct publish_parts *parts, struct place *place,
                              const char *path, const struct store_item *found);
bool place_matches(const struct place *place, const struct store_item *item);
/* Looks under `path`, and prepares the place for a comparison with what is there. */
struct error *place_look(const struct publish_parts *parts, struct place *place, const char *path,
                         struct store_item *found);

/* Zeroes the version if there is none. */
struct error *version_load(struct journal *journal, int64_t id, struct version *version);
