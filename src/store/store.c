/* What is built the same way on every back end. */
#include "store/store.h"

#include <inttypes.h>
#include <string.h>

#include "base/io.h"
#include "base/meter.h"
#include "base/path.h"
#include "store/back_end.h"
#include "store/listing.h"

atomic_uint store_changes_sent, store_changes_resent;

bool stamp_is_coarse(const struct stamp *stamp)
{
    return g_str_has_suffix(stamp->text, "*");
}

static size_t significant_length(const struct stamp *stamp)
{
    return stamp_is_coarse(stamp) ? strlen(stamp->text) - 1 : sizeof stamp->text;
}

bool store_same_file(const struct store_item *a, const struct store_item *b)
{
    size_t length = MIN(significant_length(&a->stamp), significant_length(&b->stamp));
    return a->type == STORE_FILE && b->type == STORE_FILE && a->size == b->size &&
           strncmp(a->stamp.text, b->stamp.text, length) == 0;
}

struct error *store_look(struct store *store, const char *key, struct store_item *item)
{
    struct error *error = store->ops->stat(store, key, item);
    if (error)
        *item = (struct store_item){.type = STORE_NOTHING};
    return error_ignore(error, ERROR_ABSENT);
}

struct error *store_list(struct store *store, const char *key, GPtrArray **entries)
{
    g_autoptr(store_listing_t) listing = store_listing_new(NULL);
    TRY(store->ops->list(store, key, listing));
    g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func(g_free);
    for (struct store_entry *entry;; g_ptr_array_add(found, entry)) {
        TRY(store_listing_next(listing, &entry));
        if (!entry)
            break;
    }
    *entries = g_steal_pointer(&found);
    return NULL;
}

void store_entries_add(GPtrArray *entries, const char *name, const struct store_item *item)
{
    if (!path_name_is_safe(name))
        return;
    size_t size = strlen(name) + 1;
    struct store_entry *entry = g_malloc(sizeof *entry + size);
    entry->item = *item;
    memcpy(entry->name, name, size);
    g_ptr_array_add(entries, entry);
}

static struct error *drop_bytes(G_GNUC_UNUSED void *context, G_GNUC_UNUSED const void *data,
                                G_GNUC_UNUSED size_t size)
{
    return NULL;
}

const struct store_sink store_nowhere = {drop_bytes, NULL};

struct collector {
    GString *bytes;
    int64_t limit;
};

static struct error *collect(void *context, const void *data, size_t size)
{
    struct collector *collector = context;
    if ((int64_t)(collector->bytes->len + size) > collector->limit)
        return error_new(ERROR_DAMAGED, "it is larger than the limit of %" PRId64 " bytes",
                         collector->limit);
    g_string_append_len(collector->bytes, data, (gssize)size);
    return NULL;
}

struct error *store_get_bytes(struct store *store, const char *key, int64_t limit, GBytes **bytes)
{
    g_autoptr(GString) buffer = g_string_new(NULL);
    struct collector collector = {buffer, limit};
    TRY(store->ops->get(store, key, 0, -1, &(struct store_sink){collect, &collector}, NULL));
    *bytes = g_string_free_to_bytes(g_steal_pointer(&buffer));
    return NULL;
}

static struct error *read_memory(void *context, void *buffer, size_t size, int64_t offset)
{
    if (size > 0)
        memcpy(buffer, (const char *)context + offset, size);
    return NULL;
}

struct store_source store_source_from_memory(const void *data, size_t size)
{
    return (struct store_source){
        .read = read_memory, .context = (void *)data, .size = (int64_t)size, .peek = read_memory};
}

struct error *store_source_hash(const struct store *store, const struct store_source *source,
                                EVP_MD_CTX *second, struct sha256 *hash)
{
    g_autofree char *buffer = g_malloc(MIN(source->size, STORE_CHUNK));
    EVP_MD_CTX *state = sha256_begin();
    struct error *error = NULL;
    for (int64_t offset = 0; offset < source->size; offset += STORE_CHUNK) {
        size_t length = MIN(STORE_CHUNK, source->size - offset);
        error = store->cancelled
                    ? store_cancellation()
                    : (source->peek ?: source->read)(source->context, buffer, length, offset);
        if (error)
            break;
        sha256_add(state, buffer, length);
        if (second)
            EVP_DigestUpdate(second, buffer, length);
    }
    *hash = sha256_end(state);
    return error;
}

struct error *store_make_path(struct store *store, const char *key)
{
    if (!store_has(store, STORE_DIRECTORIES) || !*key)
        return NULL;
    struct error *error = store->ops->mkdir(store, key);
    if (error_is(error, ERROR_ABSENT)) {
        error_free(error);
        g_autofree char *parent = path_parent(key);
        TRY(store_make_path(store, parent));
        error = store->ops->mkdir(store, key);
    }
    return error_ignore(error, ERROR_CONFLICT);
}

struct error *store_flush(struct store *store)
{
    return store->ops->flush ? store->ops->flush(store) : NULL;
}

static struct error *add_to_hash(void *state, const void *data, size_t size)
{
    sha256_add(state, data, size);
    return meter_advance((int64_t)size);
}

struct error *hash_on_store(struct store *store, const char *key, struct sha256 *hash)
{
    EVP_MD_CTX *state = sha256_begin();
    struct error *error =
        store->ops->get(store, key, 0, -1, &(struct store_sink){add_to_hash, state}, NULL);
    *hash = sha256_end(state);
    return error;
}

struct error *read_back(struct store *store, const char *key, const char *sha256)
{
    struct sha256 found;
    TRY(hash_on_store(store, key, &found));
    if (g_str_equal(found.hex, sha256))
        return NULL;
    return error_new(ERROR_DAMAGED, "the store holds sha256:%s where sha256:%s is expected",
                     found.hex, sha256);
}

int64_t store_part_size(int64_t size, unsigned most_parts)
{
    int64_t part_size = 16 * MIB;
    while (size / part_size >= most_parts)
        part_size *= 2;
    return part_size;
}

char *store_scratch_key(const struct store *store, const char *ending)
{
    g_autofree char *name = random_name();
    return g_strconcat(STORE_STAGE "/" STORE_SCRATCH, store->owner, name, ending, NULL);
}

struct error *store_put_text(struct store *store, const char *key, const char *text,
                             struct store_item *stored)
{
    struct store_source source = store_source_from_memory(text, strlen(text));
    return store->ops->put(store, key, &source, NULL, stored);
}
