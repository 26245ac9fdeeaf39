/* Tries single calls when they are first needed, and again when there is doubt. */
#include "base/path.h"
#include "store/store.h"

/* A wrong append can keep the size right, so the bytes are read. */
static struct error *try_appending(struct store *store, const char *key, unsigned *found)
{
    struct store_source rest = store_source_from_memory("-end", 4);
    g_autoptr(GBytes) bytes = NULL, expected = g_bytes_new_static("probe-end", 9);
    TRY(store_put_text(store, key, "probe", NULL));
    TRY(store->ops->append(store, key, &rest, NULL));
    TRY(store_get_bytes(store, key, 100, &bytes));
    *found |= g_bytes_equal(bytes, expected) ? STORE_APPENDS : 0;
    return NULL;
}

static struct error *make_full_directory(struct store *store, const char *key)
{
    g_autofree char *file = path_join(key, "file");
    TRY(store->ops->mkdir(store, key));
    return store_put_text(store, file, "probe", NULL);
}

static void remove_full_directory(struct store *store, const char *key)
{
    g_autofree char *file = path_join(key, "file");
    error_free(store->ops->remove(store, file));
    error_free(store->ops->rmdir(store, key));
}

static struct error *try_full_directory(struct store *store, unsigned *found)
{
    g_autofree char *first = store_scratch_key(store, ""), *second = store_scratch_key(store, "");
    struct error *error = make_full_directory(store, first) ?: make_full_directory(store, second);
    if (!error) {
        error = store->ops->rename(store, first, second);
        *found |= error_is(error, ERROR_CONFLICT) ? STORE_SPARES_FULL_DIRECTORY : 0;
    }
    /* Some servers move it into the other, as mv does. */
    g_autofree char *inner = path_join(second, path_name(first));
    remove_full_directory(store, error ? first : inner);
    remove_full_directory(store, second);
    return error;
}

static struct error *run_trial(struct store *store, enum store_capability capability,
                               unsigned *found)
{
    bool needs_directories = capability & (STORE_APPENDS | STORE_SPARES_FULL_DIRECTORY);
    if (needs_directories != store_has(store, STORE_DIRECTORIES))
        return NULL;
    if (!needs_directories)
        return store->ops->trial(store, capability, found);
    if (capability == STORE_SPARES_FULL_DIRECTORY) /* a back end may have more to try of renames */
        return (store->ops->trial ? store->ops->trial(store, capability, found) : NULL)
                   ?: try_full_directory(store, found);
    g_autofree char *key = store_scratch_key(store, "");
    struct error *error = try_appending(store, key, found);
    error_free(store->ops->remove(store, key));
    return error;
}

struct error *store_try(struct store *store, enum store_capability capability)
{
    if (store->tried & capability)
        return NULL;
    unsigned asked = capability | (capability == STORE_PUTS_IF ? STORE_PUTS_IF_ABSENT : 0);
    unsigned found = 0;
    AUTO_ERROR *error = run_trial(store, capability, &found);
    if (error_is(error, ERROR_RETRYABLE))
        return g_steal_pointer(&error);
    if (store_disproved(store, capability)) /* by another thread, meanwhile */
        return NULL;
    store->capabilities &= ~asked | found;
    store->capabilities |= found;
    /* Any other refusal is an answer. A scratch file that is gone was swept away. */
    if (!error_is(error, ERROR_STORE_FULL) && !error_is(error, ERROR_ABSENT))
        store->tried |= asked;
    return NULL;
}
