/* What the signed requests to object stores have in common. Lists start as NULL. */
#pragma once

#include "store/curl/http.h"

#define SLOWEST_COPY_PER_SECOND (4 * MIB)

/* "name: value", with the name in lower case. */
void request_header(GPtrArray **headers, const char *format, ...) G_GNUC_PRINTF(2, 3);
void request_parameter(GString **query, const char *name, const char *value);
/* For one sending, which adds its date and its signature. */
GPtrArray *request_copy_headers(const GPtrArray *headers);

/* Whether the offset of the server's clock that a refused request `used` was wrong. If so, it sets
 * *offset. The Date header decides, since a reply may have no body, or blame the key. */
bool request_correct_clock(const struct http_reply *reply, int64_t used, atomic_llong *offset);
