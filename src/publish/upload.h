/* The ways in which one version gets to a key in staging, and is checked there. These keep no
 * state; the publisher's workers call them, without the journal's lock. */
#pragma once

#include "publish/source.h"

/* On a store with directories. Sets *was_read if it has been read back. */
struct error *upload_file(const struct version_source *source, const char *key,
                          struct store_item *stored, bool *was_read);

/* Appends the rest to a file that holds the first `start` bytes, and reads all of it back. */
struct error *upload_rest(const struct version_source *source, const char *key, int64_t start,
                          struct store_item *stored);

/* On an object store. `parts_checked` is what multipart_is_checked has said, if it is large. */
struct error *upload_object(const struct version_source *source, const char *key,
                            bool parts_checked, struct store_item *stored);
