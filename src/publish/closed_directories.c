#include "publish/closed_directories.h"

#include "base/log.h"
#include "base/scope.h"
#include "remote/scratch.h"

#define MOST_EXAMINED 64
#define MOST_LISTED 1000

static void add_missing_from(const GPtrArray *places, const GPtrArray *others, GPtrArray *changed)
{
    g_autoptr(GHashTable) by_path = g_hash_table_new(g_str_hash, g_str_equal);
    FOR_EACH(struct place, place, others)
        g_hash_table_insert(by_path, place->path, place);
    FOR_EACH(struct place, place, places) {
        const struct place *other = g_hash_table_lookup(by_path, place->path);
        if (place->ino && !path_is_hidden(place->path) &&
            (!other || other->version != place->version))
            g_ptr_array_add(changed, place);
    }
}

GPtrArray *changed_places_of(const struct cut *cut)
{
    GPtrArray *changed = g_ptr_array_new();
    add_missing_from(cut->after, cut->before, changed);
    add_missing_from(cut->before, cut->after, changed);
    return changed;
}

struct directory {
    char *path;
    const struct place *place;
    bool has_few_siblings;
    struct error *refusal;
};

static void directory_free(void *pointer)
{
    struct directory *directory = pointer;
    g_free(directory->path);
    error_free(directory->refusal);
    g_free(directory);
}

static struct error *choose(struct journal *journal, const GPtrArray *places, GPtrArray *chosen)
{
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    journal_enter_briefly(journal);
    FOR_EACH(struct place, place, places) {
        char *path = path_parent(place->path);
        if (!g_hash_table_add(seen, path) || chosen->len == MOST_EXAMINED)
            continue;
        g_autoptr(place_t) known = place_get(journal, path);
        g_autofree char *above = path_parent(path);
        if (known && known->kind == PLACE_DIRECTORY)
            g_ptr_array_add(chosen,
                            NEW(struct directory, g_strdup(path), place,
                                places_count_in(journal, above, MOST_LISTED) < MOST_LISTED, NULL));
    }
    return journal_leave(journal, NULL);
}

/* Some FTP servers tell a mode only in a listing. */
static void describe(struct store *store, const struct directory *directory,
                     struct store_item *item)
{
    g_autoptr(GPtrArray) entries = NULL;
    g_autofree char *above = path_parent(directory->path);
    log_error(LOG_INFO, store_look(store, directory->path, item));
    if (item->type != STORE_DIRECTORY || item->has_mode || !directory->has_few_siblings)
        return;
    log_error(LOG_INFO, store_list(store, above, &entries));
    for (unsigned i = 0; entries && i < entries->len; i++) {
        const struct store_entry *entry = entries->pdata[i];
        if (g_str_equal(entry->name, path_name(directory->path)))
            *item = entry->item;
    }
}

static bool looks_closed(struct store *store, const struct store_item *item)
{
    struct store_item own = {0};
    if (item->type != STORE_DIRECTORY || !item->has_mode || store_has(store, STORE_LOCAL_OWNERS))
        return item->is_closed;
    if (item->is_closed || !(item->mode & 0222))
        return true;
    if (item->has_owner && !(item->mode & 022))
        log_error(LOG_INFO, store_look(store, STORE_STAGE, &own));
    return own.has_owner && own.uid != 0 && own.uid != item->uid;
}

/* A mode only raises the question. The trial is expected to fail, and so to show nobody anything.
 */
static struct error *try_writing(const struct publish_parts *parts, struct directory *directory)
{
    journal_enter(parts->journal);
    g_autofree char *prefix = scratch_own_prefix(parts->journal), *unique = random_name(),
                    *name = g_strconcat(prefix, unique, NULL),
                    *key = path_join(directory->path, name);
    scratch_remember(parts->journal, key);
    place_set_busy(parts->journal, key, true);
    TRY(journal_leave(parts->journal, NULL));
    AUTO_ERROR *error = parts->store->ops->mkdir(parts->store, key);
    bool is_refused = error_is(error, ERROR_PERMANENT);
    if (!is_refused)
        log_error(LOG_INFO, sweep_scratch(parts->remote, key));
    else if (!error_is(error, ERROR_STORE_FULL))
        directory->refusal = error_wrap(g_steal_pointer(&error), "write in /%s", directory->path);
    journal_enter(parts->journal);
    if (is_refused)
        scratch_forget(parts->journal, key);
    place_set_busy(parts->journal, key, false);
    return journal_leave(parts->journal, NULL);
}

struct examination {
    const struct publish_parts *parts;
    GPtrArray *directories;
};

static struct error *examine(void *context, size_t index)
{
    const struct examination *all = context;
    struct directory *directory = all->directories->pdata[index];
    struct store_item item;
    if (!*directory->path) /* the writer keeps its records there */
        return NULL;
    describe(all->parts->store, directory, &item);
    return looks_closed(all->parts->store, &item) ? try_writing(all->parts, directory) : NULL;
}

static bool are_of_one_inode(const GPtrArray *places)
{
    FOR_EACH(struct place, place, places)
        if (place->ino != ((struct place *)places->pdata[0])->ino)
            return false;
    return true;
}

struct error *closed_directories_find(const struct publish_parts *parts, const GPtrArray *places,
                                      GPtrArray *refused)
{
    g_autoptr(GPtrArray) directories = g_ptr_array_new_with_free_func(directory_free);
    if (are_of_one_inode(places))
        return NULL;
    TRY(choose(parts->journal, places, directories));
    if (directories->len > 1)
        TRY(pool_for(parts->remote->workers, directories->len, examine,
                     &(struct examination){parts, directories}));
    FOR_EACH(struct directory, directory, directories)
        if (directory->refusal)
            g_ptr_array_add(refused, NEW(struct held, place_copy(directory->place),
                                         g_steal_pointer(&directory->refusal), NULL));
    return NULL;
}
