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

struct error *read_back(struct store *store, const char *key, const char *sha256)
{
    struct sha256 found;
    TRY(hash_on_store(store, key, &found));
    if (g_str_equal(found.hex, sha256))
        return NULL;
    return error_new(ERROR_DAMAGED, EIO, "the store holds sha256:%s where sha256:%s is expected",
                     found.hex, sha256);
}

struct error *check_text(struct store *store, const char *key, GBytes *text)
{
    if (store_guards_uploads(store))
        return NULL;
    struct sha256 sent = sha256_of(g_bytes_get_data(text, NULL), g_bytes_get_size(text));
    return read_back(store, key, sent.hex);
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
