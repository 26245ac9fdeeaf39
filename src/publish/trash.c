/* The directory through which a writer deletes, on a store that renames: see fencing.h. */

#include "publish/fencing.h"
#include "publish/internal.h"

/* Another writer's name comes from the store. */
static char *trash_of(const char *writer)
{
    g_autofree char *name = g_strcanon(g_strdup(writer), G_CSET_DIGITS G_CSET_a_2_z, '_');
    return g_strconcat(STORE_STAGE "/", name, "-trash", NULL);
}

/* A store that is too full for a directory must still take deletions. */
struct error *trash_open(struct publisher *publisher)
{
    g_autofree char *trash = trash_of(publisher->writer);
    if (!store_has(publisher->store, STORE_DIRECTORIES))
        return NULL;
    AUTO_ERROR *error = store_make_path(publisher->store, trash);
    publisher->has_trash = !error;
    return error_is(error, ERROR_RETRYABLE) ? g_steal_pointer(&error) : NULL;
}

struct error *trash_empty(struct store *store, const char *writer)
{
    g_autofree char *trash = trash_of(writer);
    g_autoptr(GPtrArray) entries = NULL;
    if (store_has(store, STORE_DIRECTORIES))
        TRY(error_ignore(store_list(store, trash, &entries), ERROR_ABSENT));
    for (unsigned i = 0; entries && i < entries->len; i++) {
        const struct store_entry *entry = entries->pdata[i];
        g_autofree char *path = path_join(trash, entry->name);
        if (entry->item.type == STORE_FILE)
            TRY(error_ignore(error_ignore(store->ops->remove(store, path), ERROR_ABSENT),
                             ERROR_PERMANENT));
    }
    return NULL;
}

/* What cannot be emptied is renamed, which closes it just as well. */
struct error *trash_close(struct store *store, const char *writer)
{
    g_autofree char *trash = trash_of(writer), *tag = random_name(),
                    *closed = g_strconcat(trash, "-", tag, NULL);
    if (!store_has(store, STORE_DIRECTORIES))
        return NULL;
    struct error *error = store->ops->rmdir(store, trash);
    if (error_is(error, ERROR_CONFLICT)) {
        error_free(error);
        TRY(trash_empty(store, writer));
        error = store->ops->rmdir(store, trash);
    }
    if (error && error->kind != ERROR_ABSENT && error->kind != ERROR_RETRYABLE) {
        error_free(error);
        error = store->ops->rename(store, trash, closed);
    }
    return error_ignore(error, ERROR_ABSENT);
}

/* The store may refuse the rename alone: for want of room, or across its own mounts. */
static struct error *remove_directly(struct store *store, const char *trash, const char *path)
{
    struct store_item found;
    TRY(store_look(store, trash, &found));
    if (found.type != STORE_DIRECTORY)
        return error_new(ERROR_RETRYABLE, EIO, "%s is gone, as after a takeover", trash);
    return store->ops->remove(store, path);
}

struct error *trash_file(struct publisher *publisher, const char *path)
{
    struct store *store = publisher->store;
    g_autofree char *trash = trash_of(publisher->writer), *name = random_name(),
                    *doomed = path_join(trash, name);
    if (!publisher->has_trash)
        return store->ops->remove(store, path);
    AUTO_ERROR *error = store->ops->rename(store, path, doomed);
    if (error && error->kind != ERROR_RETRYABLE)
        return remove_directly(store, trash, path);
    AUTO_ERROR *left = error ? NULL : store->ops->remove(store, doomed);
    if (error || left)
        publisher->sweep_due = 0;
    return g_steal_pointer(&error);
}
