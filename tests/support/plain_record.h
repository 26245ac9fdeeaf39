/* A record's text in one piece, as it comes from a store. */
#pragma once

#include <stdlib.h>

#include "format/record.h"

static inline GBytes *record_encode_plain(struct record *record, const struct sha256 *events)
{
    g_autoptr(packed_text_t) text = record_encode(record, events, NULL);
    size_t length = packed_text_size(text);
    void *plain = g_malloc(length);
    if (packed_text_read(text, plain, length, 0))
        abort();
    return g_bytes_new_take(plain, length);
}
