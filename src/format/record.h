/* Records and notes as bytes: see docs/format.md. Pure functions, for any thread. */
#pragma once

#include "base/packed_text.h"
#include "model/record.h"

#define RECORD_FORMAT 2
#define RECORD_MAX_SIZE (2 * GIB)
#define RECORD_MAX_LINE (64 * MIB)
#define RECORD_MAX_NESTING 8

/* Sets head.events_hash, going on from `previous_events`, and head.hash. Signs it unless `key` is
 * NULL. Returns NULL if a reader would not accept its size or that of a line. */
struct packed_text *record_encode(struct record *record, const struct sha256 *previous_events,
                                  EVP_PKEY *key);

/* Checks every field, since a store is untrusted. */
struct error *record_decode(GBytes *text, struct record **record);

/* Whether the record is the successor of `previous`, and its events continue the chain. */
struct error *record_check_link(const struct record *record, const struct record_head *previous);

/* A note lists the outcomes of the steps that have one. */
GBytes *note_encode(const struct record *record, struct sha256 *hash);
/* Fills in the outcomes of pending steps. On an error none is touched. */
struct error *note_decode(GBytes *text, struct record *record, struct sha256 *hash);
