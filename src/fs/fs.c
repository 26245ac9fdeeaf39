/* The filesystem as a whole. */
#include <limits.h>

#include "fs/fading.h"
#include "fs/internal.h"

static struct error *create_root(struct journal *journal)
{
    struct node root;
    int64_t now = clock_wall();
    journal_enter(journal);
    if (!node_get(journal, ROOT_INO, &root))
        node_put(journal, &(struct node){.ino = ROOT_INO,
                                         .mode = S_IFDIR | 0755,
                                         .uid = getuid(),
                                         .gid = getgid(),
                                         .nlink = 2,
                                         .atime = now,
                                         .mtime = now,
                                         .ctime = now});
    return journal_leave(journal, NULL);
}

struct error *fs_open(struct journal *journal, struct content *content, struct store *store,
                      const struct fs_options *options, struct fs **result)
{
    TRY(create_root(journal));
    struct fs *fs = *result = g_new(struct fs, 1);
    *fs = (struct fs){.journal = journal,
                      .content = content,
                      .store = store,
                      .options = *options,
                      .listers = pool_new(store->connections),
                      .frozen = options->read_only,
                      .lookups = g_hash_table_new(NULL, NULL),
                      .files = g_hash_table_new(NULL, NULL),
                      .listings = g_hash_table_new_full(NULL, NULL, NULL, listing_free),
                      .ghosts = g_hash_table_new(NULL, NULL),
                      .generations = g_hash_table_new(NULL, NULL),
                      .fading = g_hash_table_new_full(NULL, NULL, NULL, g_free),
                      .changed = PTHREAD_COND_INITIALIZER,
                      .walk.seen = g_hash_table_new(NULL, NULL),
                      .walk.ahead = g_hash_table_new(NULL, NULL),
                      .janitor_wake = PTHREAD_COND_INITIALIZER};
    fs->janitor = thread_start(janitor_run, fs);
    journal_enter(journal);
    tree_observe(journal, (struct tree_observer){ids_changing, fs});
    clones_drop_temporary(journal);
    rescues_end_idle(journal);
    fs_sweep(fs);
    return journal_leave(journal, NULL);
}

static void stop_janitor(struct fs *fs)
{
    journal_enter(fs->journal);
    bool running = !fs->janitor_stops;
    fs->janitor_stops = true;
    pthread_cond_signal(&fs->janitor_wake);
    error_free(journal_leave(fs->journal, NULL));
    if (running)
        pthread_join(fs->janitor, NULL);
}

static bool abandon(struct file *file)
{
    if (file->closing.handle)
        closing_confirm(file);
    journal_enter(file->fs->journal);
    g_hash_table_remove(file->fs->files, KEY(file->ino));
    error_free(journal_leave(file->fs->journal, NULL));
    bool interrupted = file->draft != NULL;
    if (interrupted)
        draft_discard(file->draft, true);
    g_queue_clear_full(&file->handles, g_free);
    g_free(file);
    return interrupted;
}

unsigned fs_end_handles(struct fs *fs)
{
    stop_janitor(fs);
    journal_enter(fs->journal);
    g_autoptr(GList) files = g_hash_table_get_values(fs->files);
    g_hash_table_remove_all(fs->lookups);
    error_free(journal_leave(fs->journal, NULL));
    unsigned interrupted = 0;
    for (GList *link = files; link; link = link->next)
        interrupted += abandon(link->data);
    return interrupted;
}

void fs_stop(struct fs *fs)
{
    if (!fs || fs->stopping)
        return;
    fs_end_handles(fs);
    journal_enter(fs->journal);
    fs->stopping = true;
    error_free(journal_leave(fs->journal, NULL));
    pool_free(fs->listers);
}

void fs_close(struct fs *fs)
{
    if (!fs)
        return;
    fs_stop(fs);
    tree_observe(fs->journal, (struct tree_observer){0});
    walk_reset(&fs->walk);
    GHashTable *tables[] = {fs->lookups,     fs->files,  fs->listings,  fs->ghosts,
                            fs->generations, fs->fading, fs->walk.seen, fs->walk.ahead};
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++)
        g_hash_table_unref(tables[i]);
    g_free(fs);
}

void fs_set_hooks(struct fs *fs, struct fs_hooks hooks)
{
    fs->hooks = hooks;
}

void fs_set_listener(struct fs *fs, struct fs_listener listener)
{
    journal_enter(fs->journal);
    fs->listener = listener;
    error_free(journal_leave(fs->journal, NULL));
}

const struct fs_options *fs_options(const struct fs *fs)
{
    return &fs->options;
}

void fs_freeze(struct fs *fs)
{
    fs->frozen = true;
}

void fs_sweep(struct fs *fs)
{
    if (fs->options.read_only)
        fading_finish(fs);
    g_autoptr(GArray) unlinked = nodes_unlinked(fs->journal);
    for (unsigned i = 0; i < unlinked->len; i++) {
        int64_t ino = g_array_index(unlinked, int64_t, i);
        if (!g_hash_table_contains(fs->lookups, KEY(ino)) && !file_find(fs, ino))
            node_delete(fs->journal, ino);
    }
}

struct error *fs_path(struct fs *fs, int64_t id, char **path)
{
    journal_enter(fs->journal);
    *path = tree_path(fs->journal, id_to_ino(fs, id));
    return journal_leave(fs->journal, *path ? NULL : error_posix(ENOENT));
}

struct error *fs_statfs(struct fs *fs, struct statvfs *result)
{
    /* A server does not say how much room it has. Programs that ask must not be turned away. */
    int64_t total = 1024 * (1024 * GIB), available = total;
    if (fs->store->ops->space)
        error_free(fs->store->ops->space(fs->store, &total, &available));
    *result = (struct statvfs){.f_bsize = 4096,
                               .f_frsize = 4096,
                               .f_blocks = total / 4096,
                               .f_bfree = available / 4096,
                               .f_bavail = available / 4096,
                               .f_files = INT32_MAX,
                               .f_ffree = INT32_MAX,
                               .f_namemax = NAME_MAX};
    return NULL;
}
