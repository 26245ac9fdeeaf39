#include "publish/checks.h"

#include "publish/internal.h"
#include "store/limits.h"

bool uploads_lack_proof(const struct publisher *publisher)
{
    return !publisher->options.trust_sizes && !store_guards_uploads(publisher->store);
}

bool wants_readback(struct publisher *publisher, int64_t id)
{
    struct version version;
    journal_enter(publisher->journal);
    version_get(publisher->journal, id, &version);
    AUTO_ERROR *error = journal_leave(publisher->journal, NULL);
    return publisher->options.readback || version.strict || error;
}

struct error *check_copy(struct publisher *publisher, const struct store_range *from,
                         const char *sha256, const char *to, bool *checked)
{
    struct store *store = publisher->store;
    struct sha256 source;
    struct store_item copy, now;
    *checked = from->size > STORE_LARGEST_COPY && !publisher->options.trust_sizes;
    if (!*checked)
        return NULL;
    TRY(store->ops->stat(store, to, &copy));
    TRY(*sha256 ? NULL : hash_on_store(store, from->key, &source));
    AUTO_ERROR *error = read_back(store, to, *sha256 ? sha256 : source.hex);
    if (!error_is(error, ERROR_DAMAGED))
        return g_steal_pointer(&error);
    /* Reading takes long, and somebody else may have written the name meanwhile. */
    TRY(store_look(store, to, &now));
    if (store_same_file(&copy, &now))
        TRY(store->ops->remove(store, to));
    return g_steal_pointer(&error);
}
