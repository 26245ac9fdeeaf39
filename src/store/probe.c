/* Finds out what a store allows and how it behaves, by trying it on scratch files. */
#include <errno.h>
#include <string.h>

#include "base/digest.h"
#include "base/pool.h"
#include "store/store.h"

struct probe {
    struct store *store;
    char *first, *second;
    unsigned found;
};

char *store_scratch_key(const char *ending)
{
    g_autofree char *name = random_name();
    return g_strconcat(STORE_STAGE "/probe-", name, ending, NULL);
}

static struct error *put_scratch(struct store *store, const char *key)
{
    struct store_source source = store_source_from_memory("probe", 5);
    return store->ops->put(store, key, &source, NULL, NULL);
}

/* For a trial whose refusal is an answer. Only a missing answer or a full store is an error. */
static struct error *note(struct probe *probe, enum store_capability capability, bool present,
                          struct error *outcome)
{
    if (error_is(outcome, ERROR_RETRYABLE) || (outcome && outcome->errnum == ENOSPC))
        return outcome;
    error_free(outcome);
    probe->found |= present ? capability : 0;
    return NULL;
}

static struct error *lacking(struct error *error, const char *right)
{
    if (error_is(error, ERROR_RETRYABLE))
        return error;
    return error_wrap(error, "the store does not let this user %s; grant that, or mount with -o ro",
                      right);
}

static struct error *probe_names(struct probe *probe)
{
    struct store *store = probe->store;
    g_autofree char *twin = g_strdup(probe->first);
    strstr(twin, "probe-")[0] = 'P';
    struct store_item item;
    TRY(lacking(store->ops->stat(store, probe->first, &item), "read files"));
    struct error *outcome = store->ops->stat(store, twin, &item);
    TRY(note(probe, STORE_FOLDS_CASE, !outcome, outcome));

    g_autofree char *odd = g_strconcat(probe->first, "\\:*?\"<>|.", NULL);
    outcome = put_scratch(store, odd);
    if (!outcome)
        outcome = store->ops->remove(store, odd);
    if (!outcome && store_has(store, STORE_DIRECTORIES) &&
        !(outcome = store->ops->mkdir(store, odd)))
        outcome = store->ops->rmdir(store, odd);
    return note(probe, STORE_NEEDS_PLAIN_NAMES, outcome != NULL, outcome);
}

static struct error *probe_rename(struct probe *probe)
{
    struct store *store = probe->store;
    TRY(lacking(store->ops->rename(store, probe->first, probe->second), "rename files"));
    TRY(lacking(put_scratch(store, probe->first), "write files"));
    struct error *outcome = store->ops->rename(store, probe->first, probe->second);
    return note(probe, STORE_RENAMES_OVER, !outcome, outcome);
}

static struct error *probe_copy(struct probe *probe)
{
    struct store *store = probe->store;
    struct store_range whole = {.key = probe->first, .size = 5};
    return lacking(store->ops->copy(store, &whole, probe->second, NULL, NULL), "copy objects");
}

static struct error *run_trials(struct probe *probe)
{
    struct store *store = probe->store;
    TRY(lacking(store_make_path(store, STORE_STAGE), "make directories"));
    TRY(lacking(put_scratch(store, probe->first), "write files"));
    TRY(store_has(store, STORE_DIRECTORIES) ? probe_rename(probe) : probe_copy(probe));
    TRY(lacking(store->ops->remove(store, probe->second), "delete files"));
    if (probe->found & STORE_RENAMES_OVER)
        TRY(lacking(put_scratch(store, probe->first), "write files"));
    return probe_names(probe);
}

static struct error *probe_rights_and_names(struct store *store)
{
    g_autofree char *first = store_scratch_key("-1"), *second = store_scratch_key("-2");
    struct probe probe = {.store = store, .first = first, .second = second};
    struct error *error = run_trials(&probe);
    if (!error_is(error, ERROR_RETRYABLE))
        error_free(store->ops->remove(store, first));
    if (!error)
        store->capabilities |= probe.found;
    return error;
}

static struct error *probe_part(void *store, size_t index)
{
    return index ? store_try(store, STORE_PUTS_IF) : probe_rights_and_names(store);
}

struct error *store_probe(struct store *store)
{
    if (!store_has(store, STORE_OBJECTS))
        return probe_rights_and_names(store);
    struct pool *helper = pool_new(1);
    struct error *error = pool_for(helper, 2, probe_part, store);
    pool_free(helper);
    return error;
}

/* A wrong append can keep the size right, so the bytes are read. */
static struct error *try_appending(struct store *store, const char *key, unsigned *found)
{
    struct store_source rest = store_source_from_memory("-end", 4);
    g_autoptr(GBytes) bytes = NULL, expected = g_bytes_new_static("probe-end", 9);
    TRY(put_scratch(store, key));
    TRY(store->ops->append(store, key, &rest, NULL));
    TRY(store_get_bytes(store, key, 100, &bytes));
    *found |= g_bytes_equal(bytes, expected) ? STORE_APPENDS : 0;
    return NULL;
}

static struct error *run_trial(struct store *store, enum store_capability capability,
                               unsigned *found)
{
    if (capability != STORE_APPENDS)
        return store->ops->trial ? store->ops->trial(store, capability, found) : NULL;
    if (!store_has(store, STORE_DIRECTORIES))
        return NULL;
    g_autofree char *key = store_scratch_key("");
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
    store->capabilities &= ~asked | found;
    store->capabilities |= found;
    /* Any other refusal is an answer. A scratch file that is gone was swept away. */
    if (!error || (error->errnum != ENOSPC && error->kind != ERROR_ABSENT))
        store->tried |= asked;
    return NULL;
}
