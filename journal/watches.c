/* Busy paths and the watches on them. Both live in memory only. */
#include <string.h>

#include "base/scope.h"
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
    GHashTable *paths = db_numbers_by_path(journal, STATE_BUSY_PATHS);
    size_t count = GPOINTER_TO_SIZE(g_hash_table_lookup(paths, path));
    if (busy || count > 1)
        g_hash_table_insert(paths, g_strdup(path), KEY(busy ? count + 1 : count - 1));
    else
        g_hash_table_remove(paths, path);
    for (GList *link = DB_MEMORY(journal, STATE_WATCHES, GQueue)->head; link; link = link->next)
        notify(link->data, path);
}

void places_clear_busy(struct journal *journal)
{
    db_forget(journal, STATE_BUSY_PATHS);
}

struct place_watch *place_watch_begin(struct journal *journal, const char *path)
{
    struct place_watch *watch = NEW(struct place_watch, g_strdup(path), false,
                                    g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, db_numbers_by_path(journal, STATE_BUSY_PATHS));
    for (void *busy; g_hash_table_iter_next(&iterator, &busy, NULL);)
        notify(watch, busy);
    g_queue_push_head(DB_MEMORY(journal, STATE_WATCHES, GQueue), watch);
    return watch;
}

void place_watch_end(struct journal *journal, struct place_watch *watch)
{
    g_queue_remove(DB_MEMORY(journal, STATE_WATCHES, GQueue), watch);
    g_hash_table_unref(watch->spoiled_names);
    g_free(watch->path);
    g_free(watch);
}
