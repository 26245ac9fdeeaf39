#include "publish/resume.h"

#include "base/log.h"
#include "base/scope.h"
#include "content/stager.h"
#include "journal/uploads.h"

#define MOST_TRIES_IN_VAIN 20

struct error *resume_find(const struct publish_parts *parts, const char *name,
                          struct place **upload)
{
    journal_enter_briefly(parts->journal);
    *upload = upload_get(parts->journal, name);
    return journal_leave(parts->journal, NULL);
}

struct error *resume_try(const struct publish_parts *parts, const char *name, int64_t reached)
{
    journal_enter_briefly(parts->journal);
    int64_t in_vain = upload_count_try(parts->journal, name, reached);
    TRY(journal_leave(parts->journal, NULL));
    if (in_vain == 0 && reached > 0)
        content_note_progress(parts->content);
    return in_vain < MOST_TRIES_IN_VAIN
               ? NULL
               : error_new(ERROR_PERMANENT, "the upload to %s gets no further", name);
}

/* One that the store will not abort is closed, and left to the sweeps. A copy of the store that is
 * of the other kind has no uploads in parts. */
static struct error *abort_parts(const struct publish_parts *parts, const struct place *upload)
{
    struct store *store = parts->store;
    struct store_upload handle = {upload->target, upload->upload};
    struct error *error = store_has(store, STORE_OBJECTS)
                              ? error_ignore(store->ops->upload_abort(store, &handle), ERROR_ABSENT)
                              : NULL;
    if (error_is(error, ERROR_RETRYABLE))
        return error;
    journal_enter_briefly(parts->journal);
    if (error)
        upload_close(parts->journal, upload->path);
    else
        upload_forget(parts->journal, upload);
    log_error(LOG_INFO, error);
    return journal_leave(parts->journal, NULL);
}

/* An upload in parts to a name in staging may have been finished there. */
static struct error *clear(const struct publish_parts *parts, const struct place *upload)
{
    if (upload->path && (!upload->upload || g_str_equal(upload->target, upload->path)))
        TRY(stager_discard(parts->content, upload->path));
    return upload->upload ? abort_parts(parts, upload) : NULL;
}

struct error *resume_give_up(const struct publish_parts *parts, const char *name,
                             const struct error *cause)
{
    g_autoptr(place_t) upload = NULL;
    TRY(resume_find(parts, name, &upload));
    if (!upload) {
        error_free(parts->store->ops->remove(parts->store, name));
        return NULL;
    }
    /* An unmounted disk looks like one that has lost the upload. */
    if (error_is(cause, ERROR_ABSENT))
        TRY(remote_confirm_for_step(parts->remote, false));
    if (cause)
        log_say(LOG_INFO, "giving up the upload to %s: %s", name, cause->message);
    return clear(parts, upload);
}

struct error *resume_clear_abandoned(const struct publish_parts *parts, bool closed_too)
{
    journal_enter_briefly(parts->journal);
    g_autoptr(GPtrArray) uploads = uploads_abandoned(parts->journal, closed_too);
    TRY(journal_leave(parts->journal, NULL));
    /* A power cut must not bring back what needs them. */
    TRY(uploads->len > 0 ? content_flush(parts->content) : NULL);
    FOR_EACH(struct place, upload, uploads)
        TRY(clear(parts, upload));
    return NULL;
}
