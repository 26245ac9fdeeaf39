#include "remote/checks.h"

#include <errno.h>

struct error *read_back(struct store *store, const char *key, const char *sha256)
{
    struct sha256 found;
    TRY(hash_on_store(store, key, &found));
    if (g_str_equal(found.hex, sha256))
        return NULL;
    return error_new(ERROR_DAMAGED, "the store holds sha256:%s where sha256:%s is expected",
                     found.hex, sha256);
}

struct error *check_text(struct store *store, const char *key, GBytes *text)
{
    if (store_guards_uploads(store))
        return NULL;
    struct sha256 sent = sha256_of(g_bytes_get_data(text, NULL), g_bytes_get_size(text));
    return read_back(store, key, sent.hex);
}
