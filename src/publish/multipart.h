/* Uploads in parts, of which the store copies those that it has already. The journal remembers each
 * upload and each acknowledged part: see journal/uploads.h. These keep no other state; the
 * publisher's workers call them, without its lock. */
#pragma once

#include "publish/source.h"

/* Gets a version to the place `staged` on an object store, and goes on with the upload of that name
 * if there is one. Unless `real_name` is NULL, it may send the parts under that name and leave the
 * upload open. The place then becomes a PLACE_UPLOAD. */
struct error *multipart_stage(const struct version_source *source, const char *real_name,
                              struct place *staged);

/* These two end an upload that was left open. */
struct error *multipart_finish(struct store *store, const struct place *upload,
                               const struct store_item *expect, struct store_item *stored);
struct error *multipart_abort(const struct publish_parts *parts, const struct place *upload);
