#include "remote/sidecars.h"

#include <inttypes.h>

#include "base/path.h"
#include "base/scope.h"
#include "remote/checkpoint_files.h"
#include "remote/records.h"

#define NUMBER_DIGITS 12

static void sidecar_free(void *sidecar)
{
    g_free(((struct sidecar *)sidecar)->key);
    g_free(sidecar);
}

static struct error *list_folder(struct store *store, const char *folder, const char *prefix,
                                 GPtrArray *sidecars)
{
    g_autoptr(GPtrArray) entries = NULL;
    TRY(error_ignore(store_list(store, folder, &entries), ERROR_ABSENT));
    for (unsigned i = 0; entries && i < entries->len; i++) {
        const char *name = ((struct store_entry *)entries->pdata[i])->name;
        const char *number = g_str_has_prefix(name, prefix) ? name + strlen(prefix) : "";
        if (strspn(number, "0123456789") != NUMBER_DIGITS || number[NUMBER_DIGITS] != '-')
            continue;
        g_ptr_array_add(sidecars, NEW(struct sidecar, path_join(folder, name),
                                      g_ascii_strtoll(number, NULL, 10)));
    }
    return NULL;
}

struct error *sidecars_list(struct store *store, GPtrArray **sidecars)
{
    *sidecars = g_ptr_array_new_with_free_func(sidecar_free);
    TRY(list_folder(store, STORE_META "/done", "", *sidecars));
    TRY(list_folder(store, STORE_STAGE, "gathered-", *sidecars));
    return list_folder(store, CHECKPOINTS, "", *sidecars);
}

/* Where the last sidecar has its record, a gap before it shows in the log itself. */
struct error *sidecars_check(struct store *store, const GPtrArray *sidecars, int64_t newest)
{
    const struct sidecar *last = NULL;
    bool exists = true;
    FOR_EACH(struct sidecar, sidecar, sidecars)
        if (sidecar->commit > (last ? last->commit : newest))
            last = sidecar;
    if (last)
        TRY(records_has(store, last->commit, &exists));
    if (exists)
        return NULL;
    return error_new(ERROR_DAMAGED,
                     "the newest records of %s are gone: its log ends with commit %" PRId64
                     ", but %s is left of commit %" PRId64 ". Restore " STORE_META
                     "/log from a copy of the store. Or give those commits up: move that file out "
                     "of the store, with all in " STORE_META " whose names have a number above "
                     "%" PRId64,
                     store->name, newest, last->key, last->commit, newest);
}

struct error *sidecars_refuse_lost_end(struct store *store, int64_t newest)
{
    g_autoptr(GPtrArray) sidecars = NULL;
    TRY(sidecars_list(store, &sidecars));
    return sidecars_check(store, sidecars, newest);
}
