#include "publish/traces.h"

#include <errno.h>
#include <inttypes.h>

#include "base/path.h"
#include "base/scope.h"
#include "publish/checkpoint_files.h"
#include "publish/ledger.h"

#define NUMBER_DIGITS 12

static void trace_free(void *trace)
{
    g_free(((struct trace *)trace)->key);
    g_free(trace);
}

static struct error *list_folder(struct store *store, const char *folder, const char *prefix,
                                 GPtrArray *traces)
{
    g_autoptr(GPtrArray) entries = NULL;
    TRY(error_ignore(store_list(store, folder, &entries), ERROR_ABSENT));
    for (unsigned i = 0; entries && i < entries->len; i++) {
        const char *name = ((struct store_entry *)entries->pdata[i])->name;
        const char *number = g_str_has_prefix(name, prefix) ? name + strlen(prefix) : "";
        if (strspn(number, "0123456789") != NUMBER_DIGITS || number[NUMBER_DIGITS] != '-')
            continue;
        struct trace trace = {path_join(folder, name), g_ascii_strtoll(number, NULL, 10)};
        g_ptr_array_add(traces, g_memdup2(&trace, sizeof trace));
    }
    return NULL;
}

struct error *traces_list(struct store *store, GPtrArray **traces)
{
    *traces = g_ptr_array_new_with_free_func(trace_free);
    TRY(list_folder(store, STORE_META "/done", "", *traces));
    TRY(list_folder(store, STORE_STAGE, "gathered-", *traces));
    return list_folder(store, CHECKPOINTS, "", *traces);
}

/* Where the last trace has its record, a gap before it shows in the log itself. */
struct error *traces_check(struct store *store, const GPtrArray *traces, int64_t newest)
{
    const struct trace *last = NULL;
    bool exists = true;
    FOR_EACH(struct trace, trace, traces)
        if (trace->commit > (last ? last->commit : newest))
            last = trace;
    if (last)
        TRY(ledger_has(store, last->commit, &exists));
    if (exists)
        return NULL;
    return error_new(ERROR_DAMAGED, EIO,
                     "the newest records of %s are gone: its log ends with commit %" PRId64
                     ", but %s is left of commit %" PRId64 ". Restore " STORE_META
                     "/log from a copy of the store. Or give those commits up: move that file out "
                     "of the store, with all in " STORE_META " whose names have a number above "
                     "%" PRId64,
                     store->name, newest, last->key, last->commit, newest);
}

struct error *traces_refuse_lost_end(struct store *store, int64_t newest)
{
    g_autoptr(GPtrArray) traces = NULL;
    TRY(traces_list(store, &traces));
    return traces_check(store, traces, newest);
}
