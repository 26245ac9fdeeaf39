/* What becomes of an upload that has failed or was interrupted: it goes on, begins again, or is
 * cleared away. All state is in journal/uploads.h. The publisher's threads call these, without the
 * journal's lock. */
#pragma once

#include "publish/parts.h"

/* Gives NULL if no upload has that name. */
struct error *resume_find(const struct publish_parts *parts, const char *name,
                          struct place **upload);

/* Before going on from so many bytes or parts. Fails once that has too often been in vain, since a
 * server may take a new upload where it fails on an old one. */
struct error *resume_try(const struct publish_parts *parts, const char *name, int64_t reached);

/* Whether a new upload may succeed where going on with one has failed in this way. */
static inline bool upload_may_start_again(const struct error *error)
{
    return error && !error_is(error, ERROR_RETRYABLE) && !error_is(error, ERROR_STORE_FULL) &&
           !error_is(error, ERROR_NOT_WANTED);
}

/* Removes what the store has under a name in staging, and the upload that leads there. `cause` is
 * why, or NULL. If this fails, that is all kept. */
struct error *resume_give_up(const struct publish_parts *parts, const char *name,
                             const struct error *cause);

/* Does that for what uploads_abandoned gives. Only while nothing is being staged. */
struct error *resume_clear_abandoned(const struct publish_parts *parts, bool closed_too);
