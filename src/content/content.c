#include "content/content.h"

#include "base/log.h"
#include "content/cache.h"
#include "content/draft.h"
#include "content/fetcher.h"
#include "content/layers.h"
#include "content/recover.h"
#include "content/stager.h"
#include "content/sweep.h"
#include "journal/flusher.h"

struct content {
    struct journal *journal;
    struct store *store;
    struct remote *remote;
    struct content_options options;
    struct room *room;
    struct spool *spool;
    struct cache *cache;
    struct layers *layers;
    struct fetcher *fetcher;
    struct stager *stager;
    struct drafts *drafts;
    bool is_open;

    atomic_bool pressed;
};

struct error *content_open(struct remote *remote, const struct content_options *options,
                           struct content **result)
{
    struct journal *journal = remote->journal;
    const char *state = journal_directory(journal);
    struct content *content = g_new(struct content, 1);
    *content = (struct content){.journal = journal,
                                .store = remote->store,
                                .remote = remote,
                                .options = *options,
                                .room = room_new(state, options->cache_size),
                                .layers = layers_new(journal),
                                .drafts = drafts_new()};
    content->fetcher = fetcher_new(content);
    content->stager = stager_new(content);
    struct error *error = spool_open(state, content->room, &content->spool);
    error = error ?: cache_open(journal, content->spool, content->room, &content->cache);
    error = error ?: journal_start_flusher(journal) ?: content_recover(content);
    error = error ?: sweep_spool(content);
    if (error) {
        content_close(content);
        return error;
    }
    content->is_open = true;
    *result = content;
    return NULL;
}

void content_stop_fetching(struct content *content)
{
    g_clear_pointer(&content->fetcher, fetcher_free);
}

void content_close(struct content *content)
{
    if (!content)
        return;
    content_stop_fetching(content);
    stager_free(content->stager);
    drafts_free(content->drafts);
    if (content->is_open) {
        journal_enter(content->journal);
        small_note_total(content->journal, room_used(content->room, ROOM_JOURNAL));
        log_error(LOG_WARNING, journal_leave(content->journal, NULL));
    }
    g_clear_pointer(&content->cache, cache_close);
    spool_close(content->spool);
    layers_free(content->layers);
    room_free(content->room);
    g_free(content);
}

struct journal *content_journal(const struct content *content)
{
    return content->journal;
}

struct store *content_store(const struct content *content)
{
    return content->store;
}

struct room *content_room(const struct content *content)
{
    return content->room;
}

struct spool *content_spool(const struct content *content)
{
    return content->spool;
}

struct cache *content_cache(const struct content *content)
{
    return content->cache;
}

struct fetcher *content_fetcher(const struct content *content)
{
    return content->fetcher;
}

struct stager *content_stager(const struct content *content)
{
    return content->stager;
}

struct drafts *content_drafts(const struct content *content)
{
    return content->drafts;
}

const struct content_options *content_options(const struct content *content)
{
    return &content->options;
}

struct remote *content_remote(const struct content *content)
{
    return content->remote;
}

void content_press(struct content *content)
{
    content->pressed = true;
    wakeup_signal(remote_wakeup(content->remote));
}

bool content_is_pressed(const struct content *content)
{
    return content->pressed;
}

bool content_take_pressure(struct content *content)
{
    return atomic_exchange(&content->pressed, false);
}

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

void content_note_progress(struct content *content)
{
    room_note_progress(content->room);
}

int64_t content_last_progress(const struct content *content)
{
    return room_last_progress(content->room);
}

void content_guard_cache(struct content *content, bool guard)
{
    room_guard_cache(content->room, guard);
}

struct content_usage content_usage(struct content *content)
{
    int64_t spooled = room_used(content->room, ROOM_SPOOL);
    int64_t others = room_used(content->room, ROOM_CACHE) + room_used(content->room, ROOM_JOURNAL);
    return (struct content_usage){spooled + others, spooled, content->options.cache_size};
}
