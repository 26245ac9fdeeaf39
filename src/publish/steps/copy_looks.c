#include "publish/steps/copy_looks.h"

#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/changed_names.h"
#include "journal/marker_globs.h"
#include "journal/references.h"
#include "remote/retry.h"

bool source_is_current(struct journal *journal, const struct place *source)
{
    struct node node;
    return node_get(journal, source->ino, &node) && node.nlink > 0 &&
           node.version == source->version && !marker_of(marker_globs(journal), source->path).kind;
}

bool copy_needs_look(const struct publish_parts *parts, const struct place *copy)
{
    return copy->noted <= parts->progress->resumed &&
           version_is_needed(parts->journal, copy->version, 0);
}

/* With the journal's lock. The steps may be interrupted before one is parked for it. */
static void forget_copy(struct journal *journal, const struct place *copy)
{
    changed_names_note_place(journal, copy);
    place_remove(journal, copy->path);
    dirty_mark(journal, copy->ino);
}

/* One that is there counts as new, so that the next marker or the deletion need not ask again. */
struct error *copy_look(const struct publish_parts *parts, const struct place *copy,
                        bool *is_missing)
{
    struct store_item found;
    TRY(store_look(parts->store, copy->path, &found));
    *is_missing = found.type == STORE_NOTHING;
    TRY(*is_missing ? remote_confirm_for_step(parts->remote, false) : NULL);
    journal_enter_briefly(parts->journal);
    if (*is_missing)
        forget_copy(parts->journal, copy);
    else
        place_note_seen(parts->journal, copy);
    return journal_leave(parts->journal, NULL);
}

/* A name that the store keeps failing for counts as missing, and does not hold up the commit. */
static struct error *check_one(void *context, size_t index)
{
    struct copy_batch *batch = context;
    struct copy_check *check = &batch->checks[index];
    struct retry retry = {batch->parts->remote, .kind = RETRY_FOR_COMMIT};
    while (retry_next(&retry))
        retry.error = batch->look(batch->parts, check);
    AUTO_ERROR *error = retry.error;
    if (!error && check->is_missing)
        batch->parts->progress->followups |= FOLLOWUP_COMMIT;
    check->is_missing |= error != NULL;
    return error ? remote_confirm_for_step(batch->parts->remote, false) : NULL;
}

struct error *copy_batch_run(struct copy_batch *batch)
{
    TRY(pool_for(batch->parts->remote->workers, batch->count, check_one, batch));
    for (size_t i = 0; i < batch->count; i++)
        if (batch->checks[i].is_missing)
            batch->hold_back(batch->context, &batch->checks[i]);
    copy_batch_clear(batch);
    return NULL;
}

struct error *copy_batch_add(struct copy_batch *batch, const struct place *source,
                             const struct place *copy)
{
    batch->checks[batch->count++] =
        (struct copy_check){place_copy(source), .copy = place_copy(copy)};
    return batch->count == ROWS_AT_ONCE ? copy_batch_run(batch) : NULL;
}

void copy_batch_clear(struct copy_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        place_free(batch->checks[i].source);
        place_free(batch->checks[i].copy);
    }
    batch->count = 0;
}
