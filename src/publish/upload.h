/* How one version gets to a name in staging on a store with directories, and is checked there. Its
 * state is in journal/uploads.h. The publisher's workers call these, without the journal's lock. */
#pragma once

#include "publish/source.h"

/* A name in staging that no request has had. A put that got no answer may still arrive, and would
 * then replace or cut short what a later one has left, so none goes to the same name again. It is
 * random because a power cut can set the journal's counter back. */
char *upload_new_name(const struct publish_parts *parts);

/* Goes on with the upload of that name if there is one. `acknowledged` is the size at which that
 * was left, or 0 if nobody knows. If it must begin again, it replaces *name. Sets *was_read if the
 * file has been read back. */
struct error *upload_file(const struct version_source *source, char **name, int64_t acknowledged,
                          struct store_item *stored, bool *was_read);

/* Appends the rest to a file that seems to hold the beginning, and reads all of it back. */
struct error *upload_rest(const struct version_source *source, const char *name,
                          int64_t acknowledged, struct store_item *stored);

/* In one request, on any store. Reads it back if the source needs that. */
struct error *upload_whole(const struct version_source *source, const char *name,
                           struct store_item *stored);
