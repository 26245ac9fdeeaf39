/* Busy paths and the watches on them. Both live in memory only. */
#include <string.h>

#include "base/path.h"
#include "journal/db.h"
#include "journal/places.h"

static void notify(struct place_watch *watch, const char *busy)
{
    if (path_within(watch->path, busy)) {
        watch->spoiled = true;
    } else if (path_within(busy, watch->path)) {
        const char *name = busy + strlen(watch->path) + (*watch->path != '\0');
        g_hash_table_add(watch->spoiled_names, g_strndup(name, strcspn(name, "/")));
    }
}

void place_set_busy(struct journal *journal, const char *path, bool busy)
{
    if (!path)
        return;
    size_t count = GPOINTER_TO_SIZE(g_hash_table_lookup(journal->busy_paths, path));
    if (busy || count > 1)
        g_hash_table_insert(journal->busy_paths, g_strdup(path),
                            GSIZE_TO_POINTER(busy ? count + 1 : count - 1));
    else
        g_hash_table_remove(journal->busy_paths, path);
    for (GList *link = journal->watches.head; link; link = link->next)
        notify(link->data, path);
}

void places_clear_busy(struct journal *journal)
{
    g_hash_table_remove_all(journal->busy_paths);
}

struct place_watch *place_watch_begin(struct journal *journal, const char *path)
{
    struct place_watch *watch = g_new0(struct place_watch, 1);
    watch->path = g_strdup(path);
    watch->spoiled_names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, journal->busy_paths);
    for (void *busy; g_hash_table_iter_next(&iterator, &busy, NULL);)
        notify(watch, busy);
    g_queue_push_head(&journal->watches, watch);
    return watch;
}

void place_watch_end(struct journal *journal, struct place_watch *watch)
{
    g_queue_remove(&journal->watches, watch);
    g_hash_table_unref(watch->spoiled_names);
    g_free(watch->path);
    g_free(watch);
}
