#include "store/unflushed.h"

#include <string.h>

#include "base/clock.h"
#include "base/path.h"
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
    struct unflushed *unflushed = g_new(struct unflushed, 1);
    *unflushed =
        (struct unflushed){.lock = PTHREAD_MUTEX_INITIALIZER,
                           .changed = PTHREAD_COND_INITIALIZER,
                           .keys = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    return unflushed;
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

/* The old keys stay, because a rename without a reply may not have happened. */
static void follow_rename(struct unflushed *unflushed, enum store_type type, const char *from,
                          const char *to)
{
    LOCKED(&unflushed->lock);
    if (type != STORE_DIRECTORY) {
        if (g_hash_table_contains(unflushed->keys, from))
            g_hash_table_add(unflushed->keys, g_strdup(to));
        return;
    }
    g_autoptr(GPtrArray) moved = g_ptr_array_new();
    GHashTableIter keys;
    g_hash_table_iter_init(&keys, unflushed->keys);
    for (char *key; g_hash_table_iter_next(&keys, (void **)&key, NULL);)
        if (path_within(key, from))
            g_ptr_array_add(moved, g_strconcat(to, key + strlen(from), NULL));
    FOR_EACH(char, key, moved)
        g_hash_table_add(unflushed->keys, key);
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

void unflushed_end_rename(struct unflushed *unflushed, enum store_type type, const char *from,
                          const char *to)
{
    follow_rename(unflushed, type, from, to);
    unflushed_note_parent(unflushed, from);
    unflushed_note_parent(unflushed, to);
    LOCKED(&unflushed->lock);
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

struct error *unflushed_flush(struct store *store, struct pool *helpers,
                              struct error *(*flush_key)(struct store *, const char *key))
{
    struct unflushed *unflushed = store->unflushed;
    unsigned count;
    g_auto(GStrv) keys = begin_flush(unflushed, &count);
    struct error *error =
        error_copy(unflushed->loss)
            ?: pool_for(helpers, count, flush_one, &(struct flush){store, flush_key, keys});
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
