/* The attic: content on the store that has lost its name. A place's own name there has the
 * content's hash and the end of `keep`, so every later mount honours that, whatever its options. */
#pragma once

#include "journal/places.h"

/* A new place for the content, to be kept at least up to the given second. */
struct place *attic_place(struct journal *journal, const struct place *content, int64_t until);
/* That second, or 0 for any other place. */
int64_t attic_until(const struct place *place);
/* To be called after the version has gained or lost a place in the attic. While it is being copied
 * out, its place there is about to go, and so ends no rescue. */
void attic_note_change(struct journal *journal, int64_t version, bool is_leaving);

/* Marks the files dirty whose content has its name again and still lies in the attic, as after a
 * deletion that the store refused. Their next cut takes that copy along. */
void attic_mark_duplicates(struct journal *journal);

/* Whether the version's bytes are somewhere and stay there, so that it may get a new reference. */
bool version_is_at_hand(struct journal *journal, int64_t version);
/* A place in the attic with this hash that is not doomed, or NULL. */
struct place *attic_find(struct journal *journal, const char *sha256);
/* The version's own places, and then the attic's copy of equal content. */
GPtrArray *places_with_content(struct journal *journal, int64_t version);

int64_t attic_bytes(struct journal *journal);
