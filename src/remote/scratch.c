#include "remote/scratch.h"

#include "base/scope.h"
#include "journal/places.h"

struct error *sweep_scratch(struct remote *remote, const char *key)
{
    struct store *store = remote->store;
    g_autofree char *file = path_join(key, SCRATCH_FILE);
    TRY(error_ignore(store->ops->remove(store, file), ERROR_ABSENT));
    if (store_has(store, STORE_DIRECTORIES))
        TRY(error_ignore(store->ops->rmdir(store, key), ERROR_ABSENT));
    journal_enter(remote->journal);
    scratch_forget(remote->journal, key);
    return journal_leave(remote->journal, NULL);
}

/* One that is in use must stay, or its maker would take a file for its own copy. So this writer
 * spares its own, and makes sure that it has no successor. */
struct error *sweep_scratch_of_predecessor(struct remote *remote, const char *key)
{
    journal_enter(remote->journal);
    g_autoptr(GPtrArray) own = scratch_remembered(remote->journal);
    TRY(journal_leave(remote->journal, NULL));
    FOR_EACH(char, other, own)
        if (g_str_equal(path_name(other), path_name(key)))
            return NULL;
    return remote_confirm_volume(remote, false) ?: sweep_scratch(remote, key);
}
