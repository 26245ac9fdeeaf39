/* Finds out what a store allows and how it behaves, by trying it on scratch files. */
#include <string.h>

#include "base/path.h"
#include "base/pool.h"
#include "base/scope.h"
#include "store/clock.h"

struct probe {
    struct store *store;
    char *first, *second;
    atomic_uint found;
};

/* For a trial whose refusal is an answer. Only a missing answer or a full store is an error. */
static struct error *note(struct probe *probe, enum store_capability capability, bool present,
                          struct error *outcome)
{
    if (error_is(outcome, ERROR_RETRYABLE) || error_is(outcome, ERROR_STORE_FULL))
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

/* Notes the capability if a scratch file is also found under another name. A refused look counts as
 * that, since it does no harm to keep names apart that the store tells apart. */
static struct error *look_for_twin(struct probe *probe, const char *twin,
                                   enum store_capability capability)
{
    struct error *outcome = probe->store->ops->stat(probe->store, twin, &(struct store_item){0});
    return note(probe, capability, !error_is(outcome, ERROR_ABSENT), outcome);
}

/* One name has both spellings of a letter, so the listing shows which one the store prefers. */
#define COMPOSED "\xc3\xa9"
#define DECOMPOSED "e\xcc\x81"

static struct error *find_form(struct probe *probe, const char *stem)
{
    g_autoptr(GPtrArray) entries = NULL;
    g_autofree char *twin = g_strconcat(stem, DECOMPOSED COMPOSED, NULL);
    const char *start = path_name(stem);
    TRY(store_list(probe->store, STORE_STAGE, &entries));
    FOR_EACH(struct store_entry, entry, entries) {
        const char *rest = g_str_has_prefix(entry->name, start) ? entry->name + strlen(start) : "";
        if (g_str_equal(rest, COMPOSED COMPOSED))
            probe->found |= STORE_FOLDS_FORM | STORE_COMPOSES;
        if (g_str_equal(rest, DECOMPOSED DECOMPOSED))
            probe->found |= STORE_FOLDS_FORM | STORE_DECOMPOSES;
    }
    return look_for_twin(probe, twin, STORE_FOLDS_FORM);
}

static struct error *probe_unicode(struct probe *probe)
{
    g_autofree char *stem = store_scratch_key(probe->store, "-");
    g_autofree char *key = g_strconcat(stem, COMPOSED DECOMPOSED, NULL);
    struct error *refusal = store_put_text(probe->store, key, "probe", NULL);
    if (refusal)
        return note(probe, STORE_FOLDS_FORM, false, refusal);
    struct error *error = find_form(probe, stem);
    /* An FTP server that answers from its listings finds it only in its own spelling. */
    g_autofree char *kept =
        probe->found & STORE_COMPOSES     ? g_strconcat(stem, COMPOSED COMPOSED, NULL)
        : probe->found & STORE_DECOMPOSES ? g_strconcat(stem, DECOMPOSED DECOMPOSED, NULL)
                                          : NULL;
    error_free(probe->store->ops->remove(probe->store, kept ?: key));
    return error;
}

/* A reader takes the stamp that comes with the bytes for the one that it has looked up. */
static struct error *probe_reading(struct probe *probe)
{
    struct store *store = probe->store;
    struct store_item looked, seen;
    TRY(lacking(store->ops->stat(store, probe->first, &looked), "read files"));
    TRY(error_wrap(store->ops->get(store, probe->first, 1, -1, &store_nowhere, &seen),
                   "read a part of a file"));
    if (store_same_file(&looked, &seen))
        return NULL;
    return error_new(ERROR_PROTOCOL,
                     "the store gives a file another size or stamp when it is read: "
                     "switch off what caches or rewrites its replies");
}

static struct error *probe_names(struct probe *probe)
{
    struct store *store = probe->store;
    g_autofree char *capital = g_strdup(probe->first);
    g_autofree char *dotted = g_strconcat(probe->first, ".", NULL);
    g_autofree char *spaced = g_strconcat(probe->first, " ", NULL);
    strstr(capital, STORE_SCRATCH)[0] = 'P';
    TRY(probe_reading(probe));
    TRY(look_for_twin(probe, capital, STORE_FOLDS_CASE));
    bool bends = store_has(store, STORE_BENDS_PATHS); /* such names are escaped in any case */
    TRY(bends ? NULL : look_for_twin(probe, dotted, STORE_NEEDS_PLAIN_NAMES));
    if (store_has(store, STORE_HOLDS_ANY_BYTES)) /* elsewhere it is escaped in any case */
        TRY(look_for_twin(probe, spaced, STORE_NEEDS_PLAIN_NAMES));

    g_autofree char *odd = g_strconcat(probe->first, bends ? ":*?\"<>|" : "\\:*?\"<>|.", NULL);
    struct error *outcome = store_put_text(store, odd, "probe", NULL);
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
    TRY(lacking(store_put_text(store, probe->first, "probe", NULL), "write files"));
    struct error *outcome = store->ops->rename(store, probe->first, probe->second);
    return note(probe, STORE_RENAMES_OVER, !outcome, outcome);
}

static struct error *probe_copy(struct probe *probe)
{
    struct store *store = probe->store;
    struct store_range whole = {.key = probe->first, .size = 5};
    return lacking(store->ops->copy(store, &whole, probe->second, NULL, NULL), "copy objects");
}

/* Every record gets its name in this way. */
static struct error *probe_directory_rename(struct store *store)
{
    g_autofree char *from = store_scratch_key(store, ""), *to = store_scratch_key(store, "");
    if (!store_has(store, STORE_DIRECTORIES))
        return NULL;
    TRY(lacking(store->ops->mkdir(store, from), "make directories"));
    struct error *error = lacking(store->ops->rename(store, from, to), "rename directories");
    error_free(store->ops->rmdir(store, error ? from : to));
    return error;
}

static struct error *probe_rights_and_names(struct probe *probe)
{
    struct store *store = probe->store;
    TRY(store_has(store, STORE_DIRECTORIES) ? probe_rename(probe) : probe_copy(probe));
    TRY(lacking(store->ops->remove(store, probe->second), "delete files"));
    if (probe->found & STORE_RENAMES_OVER)
        TRY(lacking(store_put_text(store, probe->first, "probe", NULL), "write files"));
    return probe_names(probe);
}

static struct error *probe_part(void *context, size_t index)
{
    struct probe *probe = context;
    return index == 0   ? probe_rights_and_names(probe)
           : index == 1 ? probe_unicode(probe) ?: probe_directory_rename(probe->store)
                        : store_try(probe->store, store_has(probe->store, STORE_OBJECTS)
                                                      ? STORE_PUTS_IF
                                                      : STORE_SPARES_FULL_DIRECTORY);
}

/* A back end spares every target once its server has merged two directories, which it may not have
 * known at the first try. */
static struct error *probe_rename_again(struct probe *probe)
{
    struct store *store = probe->store;
    if (!(probe->found & STORE_RENAMES_OVER) ||
        !store_disproved(store, STORE_SPARES_FULL_DIRECTORY))
        return NULL;
    probe->found &= ~STORE_RENAMES_OVER;
    return probe_rename(probe) ?: store->ops->remove(store, probe->second);
}

static struct error *run_parts(struct probe *probe)
{
    TRY(lacking(store_make_path(probe->store, STORE_STAGE), "make directories"));
    TRY(lacking(store_clock_measure(probe->store, probe->first), "write files"));
    struct pool *helpers = pool_new(2);
    struct error *error = pool_for(helpers, 3, probe_part, probe);
    pool_free(helpers);
    return error ?: probe_rename_again(probe);
}

struct error *store_probe(struct store *store)
{
    g_autofree char *first = store_scratch_key(store, "-1"),
                    *second = store_scratch_key(store, "-2");
    struct probe probe = {.store = store, .first = first, .second = second};
    struct error *error = run_parts(&probe);
    if (!error_is(error, ERROR_RETRYABLE))
        error_free(store->ops->remove(store, first));
    TRY(error);
    /* No trial shows this of rclone: it lists the names as they came until its cache expires. */
    if (store_has(store, STORE_DIRECTORIES) &&
        (store->caches_names || store_disproved(store, STORE_SPARES_FULL_DIRECTORY)))
        probe.found |= STORE_QUOTES_NAMES;
    /* Twins that an earlier probe has found stay apart, which does no harm. */
    store->capabilities &= probe.found | ~(STORE_RENAMES_OVER | STORE_COMPOSES | STORE_DECOMPOSES);
    store->capabilities |= probe.found;
    return NULL;
}
