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
        .pins = g_hash_table_new(NULL, NULL),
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
    g_hash_table_unref(content->pins);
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

static size_t pin_count(const struct content *content, int64_t version)
{
    return GPOINTER_TO_SIZE(g_hash_table_lookup(content->pins, GSIZE_TO_POINTER(version)));
}

void content_pin(struct content *content, int64_t version)
{
    if (version)
        g_hash_table_insert(content->pins, GSIZE_TO_POINTER(version),
                            GSIZE_TO_POINTER(pin_count(content, version) + 1));
}

void content_unpin(struct content *content, int64_t version)
{
    size_t count = pin_count(content, version);
    if (count > 1)
        g_hash_table_insert(content->pins, GSIZE_TO_POINTER(version), GSIZE_TO_POINTER(count - 1));
    else
        g_hash_table_remove(content->pins, GSIZE_TO_POINTER(version));
}

bool content_is_needed(struct content *content, int64_t id, int64_t replacement)
{
    g_autoptr(GArray) pending = g_array_new(FALSE, FALSE, sizeof id);
    g_array_append_val(pending, id);
    for (unsigned i = 0; i < pending->len; i++) {
        struct version version;
        id = g_array_index(pending, int64_t, i);
        if (id == replacement)
            continue;
        /* What has extents but is no version yet is a draft. */
        if (!version_get(content->journal, id, &version) || pin_count(content, id))
            return i > 0 || pin_count(content, id);
        if (version.refs == 0)
            continue;
        g_autoptr(GArray) layers = versions_built_on(content->journal, id);
        if (version.refs > layers->len)
            return true;
        g_array_append_vals(pending, layers->data, layers->len);
    }
    return false;
}

/* Returns the bytes that this frees in the journal. */
static int64_t delete_unneeded(struct content *content, GArray *deleted)
{
    struct journal *journal = content->journal;
    g_autoptr(GArray) pending = versions_unneeded(journal);
    int64_t freed = 0;
    for (unsigned i = 0; i < pending->len; i++) {
        struct version version;
        int64_t id = g_array_index(pending, int64_t, i);
        if (!version_get(journal, id, &version) || version.refs > 0 || pin_count(content, id) ||
            version_has_place(journal, id))
            continue;
        freed += small_delete(journal, id);
        version_delete(journal, id);
        g_array_append_val(deleted, id);
        if (version.base)
            g_array_append_val(pending, version.base);
    }
    return freed;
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
    int64_t freed = delete_unneeded(content, deleted);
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
