/* Finds out what a store allows and how it behaves, by trying it on scratch files. */
#include <string.h>

#include "base/digest.h"
#include "store/store.h"

struct probe {
    struct store *store;
    char *first, *second;
    unsigned found;
};

static const struct store_item absent = {.type = STORE_NOTHING};

static struct error *put_scratch(struct store *store, const char *key,
                                 const struct store_item *expect)
{
    struct store_source source = store_source_from_memory("probe", 5);
    return store->ops->put(store, key, &source, expect, NULL);
}

/* For a trial whose refusal is an answer. Only a missing answer is an error. */
static struct error *note(struct probe *probe, enum store_capability capability, bool present,
                          struct error *outcome)
{
    if (error_is(outcome, ERROR_RETRYABLE))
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
    outcome = put_scratch(store, odd, NULL);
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
    TRY(lacking(put_scratch(store, probe->first, NULL), "write files"));
    struct error *outcome = store->ops->rename(store, probe->first, probe->second);
    return note(probe, STORE_RENAMES_OVER, !outcome, outcome);
}

/* Each condition is one that must fail: a store that ignores it answers with success. */
static struct error *probe_copy(struct probe *probe)
{
    struct store *store = probe->store;
    struct store_range whole = {.key = probe->first, .size = 5};
    struct store_item stored;
    TRY(lacking(store->ops->copy(store, &whole, probe->second, NULL, &stored), "copy objects"));
    struct error *outcome = store->ops->copy(store, &whole, probe->second, &absent, &stored);
    TRY(note(probe, STORE_COPIES_IF, error_is(outcome, ERROR_CONFLICT), outcome));
    outcome = put_scratch(store, probe->first, &absent);
    return note(probe, STORE_PUTS_IF, error_is(outcome, ERROR_CONFLICT), outcome);
}

static struct error *run_trials(struct probe *probe)
{
    struct store *store = probe->store;
    TRY(lacking(store_make_path(store, STORE_STAGE), "make directories"));
    TRY(lacking(put_scratch(store, probe->first, NULL), "write files"));
    TRY(store_has(store, STORE_DIRECTORIES) ? probe_rename(probe) : probe_copy(probe));
    TRY(lacking(store->ops->remove(store, probe->second), "delete files"));
    if (probe->found & STORE_RENAMES_OVER)
        TRY(lacking(put_scratch(store, probe->first, NULL), "write files"));
    return probe_names(probe);
}

struct error *store_probe(struct store *store)
{
    g_autofree char *name = random_name();
    g_autofree char *first = g_strconcat(STORE_STAGE "/probe-", name, "-1", NULL);
    g_autofree char *second = g_strconcat(STORE_STAGE "/probe-", name, "-2", NULL);
    struct probe probe = {.store = store, .first = first, .second = second};
    struct error *error = run_trials(&probe);
    if (!error_is(error, ERROR_RETRYABLE))
        error_free(store->ops->remove(store, first));
    if (!error)
        store->capabilities |= probe.found;
    return error;
}
