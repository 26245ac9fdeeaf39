/* Opening and closing, and the end of versions that nothing needs. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/scope.h"
#include "content/internal.h"

static void free_layout(void *layout)
{
    g_array_unref(layout);
}

struct error *content_open(struct journal *journal, struct store *store,
                           const struct content_options *options, struct content **result)
{
    g_autofree char *spool = g_build_filename(journal_directory(journal), "spool", NULL);
    int spool_fd = g_mkdir_with_parents(spool, 0700) ? -1 : open(spool, O_RDONLY | O_CLOEXEC);
    if (spool_fd < 0)
        return error_system(errno, "%s", spool);
    struct content *content = g_new(struct content, 1);
    *content = (struct content){
        .journal = journal,
        .store = store,
        .options = *options,
        .spool_fd = spool_fd,
        .fetchers = pool_new(store->connections),
        .hashers = pool_new(MAX(g_get_num_processors(), 2)),
        .layouts = g_hash_table_new_full(NULL, NULL, NULL, free_layout),
        .keeper_wake = PTHREAD_COND_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .blobs = g_hash_table_new(g_int64_hash, g_int64_equal),
        .flush_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    struct error *error = content_recover(content);
    if (error) {
        content_close(content);
        return error;
    }
    keeper_start(content);
    *result = content;
    return NULL;
}

static void free_blobs(struct content *content, GQueue *queue)
{
    for (GList *link; (link = g_queue_pop_head_link(queue));) {
        struct blob *blob = link->data;
        stream_abandon(content, blob);
        passing_end(content, blob);
        cached_free(blob->cached);
        g_free(blob);
    }
}

void content_stop_fetching(struct content *content)
{
    pthread_mutex_lock(&content->lock);
    content->cannot_stream = content->closing = true;
    pthread_mutex_unlock(&content->lock);
    g_clear_pointer(&content->fetchers, pool_free);
}

void content_close(struct content *content)
{
    if (!content)
        return;
    content_stop_fetching(content);
    pool_free(content->hashers);
    keeper_stop(content);
    free_blobs(content, &content->clean);
    free_blobs(content, &content->unclean);
    slots_close(content);
    g_hash_table_unref(content->blobs);
    g_hash_table_unref(content->layouts);
    g_clear_pointer(&content->expected_steps, g_ptr_array_unref);
    error_free(content->flush_failure);
    close(content->spool_fd);
    g_free(content);
}

void content_set_hooks(struct content *content, struct content_hooks hooks)
{
    content->hooks = hooks;
}

void content_allow_spill(struct content *content, bool allowed)
{
    content->may_spill = allowed;
}

void content_note_progress(struct content *content)
{
    content->progress = clock_steady();
}

int64_t content_last_progress(const struct content *content)
{
    return content->progress;
}

void content_expect_steps(struct content *content, GPtrArray *steps)
{
    g_clear_pointer(&content->expected_steps, g_ptr_array_unref);
    content->expected_steps = steps ? g_ptr_array_ref(steps) : NULL;
}

static GArray *settled_blobs(struct content *content)
{
    GArray *settled = g_array_new(FALSE, FALSE, sizeof(int64_t));
    LOCKED(&content->lock);
    for (const GList *link = content->unclean.head; link; link = link->next) {
        struct version version;
        const struct blob *blob = link->data;
        if (version_get(content->journal, blob->id, &version) && version.home == HOME_STORE)
            g_array_append_val(settled, blob->id);
    }
    return settled;
}

struct error *content_sweep(struct content *content)
{
    g_autoptr(GArray) deleted = g_array_new(FALSE, FALSE, sizeof(int64_t));
    journal_enter(content->journal);
    int64_t freed = versions_delete_garbage(content->journal, deleted);
    g_autoptr(GArray) settled = settled_blobs(content);
    TRY(journal_leave(content->journal, NULL));
    /* A power cut must not bring back a row whose file is gone. */
    struct error *error = deleted->len || settled->len ? content_flush(content) : NULL;
    LOCKED(&content->lock);
    content->small_bytes -= freed;
    for (unsigned i = 0; i < deleted->len && !error; i++)
        blob_drop(content, blob_find(content, g_array_index(deleted, int64_t, i)));
    for (unsigned i = 0; i < settled->len && !error; i++) {
        struct blob *blob = blob_find(content, g_array_index(settled, int64_t, i));
        if (blob && !blob->clean)
            blob_make_clean(content, blob);
    }
    if (deleted->len || settled->len)
        content_note_progress(content);
    pthread_cond_broadcast(&content->changed);
    return error;
}
