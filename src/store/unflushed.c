#include "store/unflushed.h"

#include <string.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/pool.h"
#include "base/scope.h"

struct unflushed {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    /* A flush excludes another, which must not return before it, and the renames of directories,
     * which would take its keys away. One that waits goes before new renames. */
    bool is_flushing;
    unsigned renames;
    GHashTable *keys;
    struct error *loss;
};

struct unflushed *unflushed_new(void)
{
    return NEW(struct unflushed, .lock = PTHREAD_MUTEX_INITIALIZER,
               .changed = PTHREAD_COND_INITIALIZER,
               .keys = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL));
}

void unflushed_free(struct unflushed *unflushed)
{
    g_hash_table_unref(unflushed->keys);
    error_free(unflushed->loss);
    g_free(unflushed);
}

void unflushed_note(struct unflushed *unflushed, const char *key)
{
    LOCKED(&unflushed->lock);
    g_hash_table_add(unflushed->keys, g_strdup(key));
}

void unflushed_note_parent(struct unflushed *unflushed, const char *key)
{
    g_autofree char *parent = path_parent(key);
    unflushed_note(unflushed, parent);
}

static void follow_directory(GHashTable *keys, const char *from, const char *to)
{
    g_autofree char **old = (char **)g_hash_table_get_keys_as_array(keys, NULL);
    for (char **key = old; *key; key++) {
        g_autofree char *moved =
            path_within(*key, from) ? g_strconcat(to, *key + strlen(from), NULL) : NULL;
        if (moved &&
            !g_hash_table_contains(keys, moved)) /* adding it again would free one of `old` */
            g_hash_table_add(keys, g_steal_pointer(&moved));
    }
}

void unflushed_begin_rename(struct unflushed *unflushed, enum store_type type)
{
    if (type != STORE_DIRECTORY)
        return;
    LOCKED(&unflushed->lock);
    while (unflushed->is_flushing)
        clock_wait(&unflushed->changed, &unflushed->lock, NEVER);
    unflushed->renames++;
}

/* The old keys stay, because a rename without a reply may not have happened. */
void unflushed_end_rename(struct unflushed *unflushed, enum store_type type, const char *from,
                          const char *to)
{
    LOCKED(&unflushed->lock);
    if (type == STORE_DIRECTORY)
        follow_directory(unflushed->keys, from, to);
    else if (g_hash_table_contains(unflushed->keys, from))
        g_hash_table_add(unflushed->keys, g_strdup(to));
    g_hash_table_add(unflushed->keys, path_parent(from));
    g_hash_table_add(unflushed->keys, path_parent(to));
    if (type == STORE_DIRECTORY && --unflushed->renames == 0)
        pthread_cond_broadcast(&unflushed->changed);
}

static char **begin_flush(struct unflushed *unflushed, unsigned *count)
{
    LOCKED(&unflushed->lock);
    while (unflushed->is_flushing)
        clock_wait(&unflushed->changed, &unflushed->lock, NEVER);
    unflushed->is_flushing = true;
    while (unflushed->renames)
        clock_wait(&unflushed->changed, &unflushed->lock, NEVER);
    char **keys = (char **)g_hash_table_get_keys_as_array(unflushed->keys, count);
    g_hash_table_steal_all(unflushed->keys);
    return keys;
}

struct flush {
    struct store *store;
    struct error *(*flush_key)(struct store *, const char *key);
    char **keys;
};

static struct error *flush_one(void *context, size_t index)
{
    const struct flush *flush = context;
    return flush->flush_key(flush->store, flush->keys[index]);
}

struct error *unflushed_flush(struct store *store,
                              struct error *(*flush_key)(struct store *, const char *key))
{
    struct unflushed *unflushed = store->unflushed;
    unsigned count;
    g_auto(GStrv) keys = begin_flush(unflushed, &count);
    struct error *error =
        error_copy(unflushed->loss)
            ?: pool_for(store->helpers, count, flush_one, &(struct flush){store, flush_key, keys});
    for (unsigned i = 0; error && i < count; i++)
        unflushed_note(unflushed, keys[i]);
    LOCKED(&unflushed->lock);
    unflushed->is_flushing = false;
    pthread_cond_broadcast(&unflushed->changed);
    return error;
}

struct error *unflushed_give_up(struct unflushed *unflushed, struct error *cause)
{
    LOCKED(&unflushed->lock);
    if (!unflushed->loss)
        unflushed->loss = error_new(ERROR_PERMANENT,
                                    "%s; the store's disk may have lost changes: check it, and "
                                    "mount again",
                                    cause->message);
    error_free(cause);
    return error_copy(unflushed->loss);
}

void store_flush_later(struct store *store, const char *key)
{
    if (!store->unflushed)
        return;
    g_autofree char *above = g_strdup(key);
    unflushed_note(store->unflushed, key);
    while (*above) {
        path_pop(above);
        unflushed_note(store->unflushed, above);
    }
}
