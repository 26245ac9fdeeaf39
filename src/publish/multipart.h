/* Uploads in parts, of which the store copies those that it has already. The journal remembers each
 * until it ends. These keep no other state; the publisher's workers call them, without its lock. */
#pragma once

#include "publish/source.h"

/* Whether the store would check each part against its hash. It does not for parts that it copies,
 * so such an upload must be read back before it gets a real name. */
struct error *multipart_is_checked(const struct version_source *source, bool *checked);

/* Uploads all parts for a name, and leaves the upload open, as `staged` then describes it. */
struct error *multipart_send(const struct version_source *source, const char *target,
                             struct place *staged);
struct error *multipart_finish(struct store *store, const struct place *upload,
                               const struct store_item *expect, struct store_item *stored);
/* Both of these, for a name in staging. */
struct error *multipart_upload(const struct version_source *source, const char *key,
                               struct store_item *stored);
struct error *multipart_abort(const struct publish_parts *parts, const struct place *upload);
