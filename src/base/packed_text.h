/* A long text in little memory: all but its end is kept as compressed pieces. */
#pragma once

#include "base/io.h"

/* What a piece unpacks to at most. */
#define PACKED_TEXT_PIECE (256 * KIB)

struct packed_text *packed_text_new(void);
void packed_text_free(struct packed_text *text);
typedef struct packed_text packed_text_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(packed_text_t, packed_text_free)

void packed_text_append(struct packed_text *text, const char *data, size_t size);
int64_t packed_text_size(const struct packed_text *text);

/* All of it, as GBytes for expand_bytes. */
GPtrArray *packed_text_pieces(const struct packed_text *text);

/* Any number of threads may read once nothing is appended any more. */
struct error *packed_text_read(void *text, void *buffer, size_t size, int64_t offset);
