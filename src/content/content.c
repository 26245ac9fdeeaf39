#include "content/content.h"

#include "base/log.h"
#include "base/scope.h"
#include "content/cache.h"
#include "content/draft.h"
#include "content/fetcher.h"
#include "content/layers.h"
#include "content/pressure.h"
#include "content/recover.h"
#include "content/stager.h"
#include "journal/damage.h"
#include "journal/flusher.h"
#include "journal/places.h"

GArray *content_resolve(struct content *content, int64_t version, int64_t start, int64_t size)
{
    return layers_resolve(content->layers, version, start, size);
}

/* With all writes under way first, the filesystem needs one commit of its own log for them all. */
void content_flush_versions(struct content *content, const int64_t *versions, size_t count,
                            struct error **failures)
{
    g_autofree struct spool_file **files = g_new0(struct spool_file *, count);
    for (size_t i = 0; i < count; i++) {
        failures[i] = spool_use(content->spool, versions[i], &files[i]);
        if (files[i])
            spool_write_behind(files[i], 0, 0);
    }
    for (size_t i = 0; i < count; i++) {
        if (files[i])
            failures[i] = spool_flush(files[i]);
        g_clear_pointer(&files[i], spool_release);
    }
}

struct error *content_flush(struct content *content)
{
    return journal_sync(content->journal);
}

/* Notes which spool files are retired, and which are only a cache by now. */
static void sort_spool(struct content *content, GArray *retired, GArray *published)
{
    struct journal *journal = content->journal;
    g_autoptr(GArray) listed = retired_list(journal), spooled = spool_ids(content->spool);
    for (unsigned i = 0; i < listed->len; i++) {
        int64_t id = g_array_index(listed, int64_t, i);
        if (spool_has(content->spool, id))
            g_array_append_val(retired, id);
        else
            retired_delete(journal, id);
    }
    for (unsigned i = 0; i < spooled->len; i++) {
        struct version version;
        if (version_get(journal, g_array_index(spooled, int64_t, i), &version) &&
            version.home == HOME_STORE && version_has_place(journal, version.id))
            g_array_append_val(published, version.id);
    }
}

/* A file leaves the spool only on evidence: a row that says that it is retired, or that the store
 * has it. A power cut must not undo that row, so the journal is flushed first. */
static struct error *sweep_spool(struct content *content)
{
    g_autoptr(GArray) retired = g_array_new(FALSE, FALSE, sizeof(int64_t));
    g_autoptr(GArray) published = g_array_new(FALSE, FALSE, sizeof(int64_t));
    journal_enter(content->journal);
    if (!journal_is_corrupt(content->journal))
        sort_spool(content, retired, published);
    TRY(journal_leave(content->journal, NULL));
    if (retired->len == 0 && published->len == 0)
        return NULL;
    TRY(content_flush(content));
    for (unsigned i = 0; i < retired->len; i++) {
        stager_abandon(content->stager, g_array_index(retired, int64_t, i));
        spool_remove(content->spool, g_array_index(retired, int64_t, i), NULL);
    }
    for (unsigned i = 0; i < published->len; i++)
        cache_take_from_spool(content->cache, g_array_index(published, int64_t, i));
    content_note_progress(content);
    return NULL;
}

/* In a corrupt journal, that nothing refers to a version proves nothing. */
struct error *content_sweep(struct content *content)
{
    struct journal *journal = content->journal;
    g_autoptr(GArray) deleted = g_array_new(FALSE, FALSE, sizeof(int64_t));
    journal_enter(journal);
    int64_t freed = journal_is_corrupt(journal) ? 0 : versions_delete_garbage(journal, deleted);
    for (unsigned i = 0; i < deleted->len; i++)
        if (spool_has(content->spool, g_array_index(deleted, int64_t, i)))
            retired_add(journal, g_array_index(deleted, int64_t, i));
    TRY(journal_leave(journal, NULL));
    room_count(content->room, ROOM_JOURNAL, -freed);
    for (unsigned i = 0; i < deleted->len; i++)
        cache_delete(content->cache, g_array_index(deleted, int64_t, i));
    if (deleted->len > 0)
        content_note_progress(content);
    TRY(sweep_spool(content));
    cache_trim(content->cache);
    return pressure_renew_reserve(content, &(bool){false});
}

static void content_free(struct content *content)
{
    content_stop_fetching(content);
    pressure_free(content->pressure);
    stager_free(content->stager);
    drafts_free(content->drafts);
    g_clear_pointer(&content->cache, cache_close);
    spool_close(content->spool);
    layers_free(content->layers);
    g_free(content->fetcher);
    g_free(content->room);
    g_free(content);
}

struct error *content_open(struct remote *remote, const struct content_options *options,
                           struct content **result)
{
    struct journal *journal = remote->journal;
    const char *state = journal_directory(journal);
    struct content *content =
        NEW(struct content, .journal = journal, .store = remote->store, .remote = remote,
            .options = *options, .room = room_new(state, options->cache_size),
            .layers = layers_new(journal), .drafts = drafts_new());
    content->fetcher = fetcher_new(content->store);
    content->stager = stager_new(content);
    content->pressure = pressure_new(content->store);
    struct error *error = spool_open(state, content->room, &content->spool);
    error = error ?: journal_start_flusher(journal) ?: content_recover(content);
    error = error ?: cache_open(content, &content->cache) ?: sweep_spool(content);
    if (error)
        content_free(content);
    else
        *result = content;
    return error;
}

void content_close(struct content *content)
{
    if (!content)
        return;
    content_stop_fetching(content);
    journal_enter(content->journal);
    small_note_total(content->journal, room_used(content->room, ROOM_JOURNAL));
    log_error(LOG_WARNING, journal_leave(content->journal, NULL));
    content_free(content);
}
