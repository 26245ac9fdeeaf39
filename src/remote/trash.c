#include "remote/trash.h"

#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"

struct trash {
    struct store *store;
    char *key;
    atomic_bool is_open;
};

/* Another writer's name comes from the store. */
static char *key_of(const char *writer)
{
    g_autofree char *name = g_strcanon(g_strdup(writer), G_CSET_DIGITS G_CSET_a_2_z, '_');
    return g_strconcat(STORE_STAGE "/", name, STORE_TRASH, NULL);
}

struct trash *trash_new(struct store *store, const char *writer)
{
    return NEW(struct trash, store, key_of(writer), false);
}

void trash_free(struct trash *trash)
{
    g_free(trash->key);
    g_free(trash);
}

char *trash_slot(const struct trash *trash, const char *name)
{
    return g_strconcat(trash->key, trash->is_open ? "/" : "-", name, NULL);
}

/* A writer that was replaced may have become the successor in turn. */
static struct error *unblock(const struct trash *trash)
{
    struct store_item found = {.type = STORE_NOTHING};
    if (trash->store->makes_parents)
        TRY(store_look(trash->store, trash->key, &found));
    return found.type == STORE_FILE ? trash->store->ops->remove(trash->store, trash->key) : NULL;
}

/* A store that is too full for a directory must still take deletions. */
struct error *trash_open(struct trash *trash)
{
    if (!store_has(trash->store, STORE_DIRECTORIES))
        return NULL;
    AUTO_ERROR *error = unblock(trash) ?: store_make_path(trash->store, trash->key);
    trash->is_open = !error;
    return error_is(error, ERROR_RETRYABLE) ? g_steal_pointer(&error) : NULL;
}

bool trash_is_open(const struct trash *trash)
{
    return trash->is_open;
}

static struct error *list(struct store *store, const char *trash, GPtrArray **entries)
{
    if (store_has(store, STORE_DIRECTORIES))
        TRY(error_ignore(store_list(store, trash, entries), ERROR_ABSENT));
    *entries = *entries ?: g_ptr_array_new();
    return NULL;
}

struct error *trash_list(const struct trash *trash, GPtrArray **entries)
{
    return list(trash->store, trash->key, entries);
}

char *trash_new_kept_key(void)
{
    g_autofree char *name = random_name();
    return g_strconcat(STORE_STAGE "/" STORE_KEPT, name, NULL);
}

static struct error *keep_unexamined(struct store *store, const char *path)
{
    g_autofree char *key = trash_new_kept_key();
    TRY(store->ops->rename(store, path, key));
    log_say(LOG_WARNING, "a deleted file may have been written on the store, so it is kept as %s",
            key);
    return NULL;
}

/* With an heir, it goes to that trash. Without one, it is deleted. */
static struct error *clear_entry(struct store *store, const char *trash,
                                 const struct store_entry *entry, const struct trash *heir)
{
    g_autofree char *path = path_join(trash, entry->name);
    if (g_str_has_prefix(entry->name, TRASH_EARLY) && !(heir && heir->is_open))
        return keep_unexamined(store, path);
    if (!heir)
        return entry->item.type == STORE_FILE ? store->ops->remove(store, path) : NULL;
    g_autofree char *slot = trash_slot(heir, entry->name);
    return store->ops->rename(store, path, slot);
}

static struct error *clear_out(struct store *store, const char *trash, const struct trash *heir)
{
    g_autoptr(GPtrArray) entries = NULL;
    TRY(list(store, trash, &entries));
    FOR_EACH(struct store_entry, entry, entries) {
        AUTO_ERROR *error = clear_entry(store, trash, entry, heir);
        if (error_is(error, ERROR_RETRYABLE))
            return g_steal_pointer(&error);
    }
    return NULL;
}

struct error *trash_empty(const struct trash *trash)
{
    return clear_out(trash->store, trash->key, NULL);
}

/* What cannot be emptied is renamed, which closes it just as well. */
static struct error *close_trash(struct store *store, const char *trash, const struct trash *heir)
{
    g_autofree char *tag = random_name(), *closed = g_strconcat(trash, "-", tag, NULL);
    if (!store_has(store, STORE_DIRECTORIES))
        return NULL;
    struct error *error = store->ops->rmdir(store, trash);
    if (error_is(error, ERROR_CONFLICT)) {
        error_free(error);
        TRY(clear_out(store, trash, heir));
        error = store->ops->rmdir(store, trash);
    }
    if (error && !error_is(error, ERROR_ABSENT) && !error_is(error, ERROR_RETRYABLE)) {
        error_free(error);
        error = store->ops->rename(store, trash, closed);
    }
    return error_ignore(error, ERROR_ABSENT);
}

struct error *trash_close(const struct trash *trash)
{
    return close_trash(trash->store, trash->key, NULL);
}

/* Where a rename would make the directory again, a file takes its name. */
static struct error *block(struct store *store, const char *trash)
{
    struct store_item found;
    TRY(error_ignore(store_put_text(store, trash, "", NULL), ERROR_PERMANENT));
    TRY(store_look(store, trash, &found));
    return found.type == STORE_DIRECTORY
               ? error_new(ERROR_OTHER_WRITER, "the writer that is replaced goes on deleting")
               : NULL;
}

struct error *trash_inherit(struct trash *trash, const char *writer, bool may_be_alive)
{
    g_autofree char *theirs = key_of(writer);
    TRY(trash_open(trash) ?: close_trash(trash->store, theirs, trash));
    return may_be_alive && trash->store->makes_parents ? block(trash->store, theirs) : NULL;
}

struct error *trash_move(const struct trash *trash, const char *path, const char *slot)
{
    struct store *store = trash->store;
    struct store_item found;
    AUTO_ERROR *error = store->ops->rename(store, path, slot);
    if (!error || error_is(error, ERROR_RETRYABLE) || !trash->is_open)
        return g_steal_pointer(&error);
    TRY(store_look(store, trash->key, &found));
    return found.type == STORE_DIRECTORY
               ? g_steal_pointer(&error)
               : error_new(ERROR_RETRYABLE, "%s is gone, as after a takeover", trash->key);
}
