#include "remote/spares.h"

#include "base/log.h"
#include "remote/late_requests.h"
#include "store/stamp.h"

/* The sweep takes what a failure leaves. */
void spare_remove(struct store *store, const char *spare)
{
    if (spare)
        log_error(LOG_INFO, error_ignore(store->ops->remove(store, spare), ERROR_ABSENT));
}

/* Not every server heeds the stamp of a copy's source. */
struct error *spare_make(struct store *store, struct doubted_name *name)
{
    struct store_range whole = {name->key, stamp_of_text(name->stamp), 0, name->size};
    struct store_item item;
    g_autofree char *spare = store_scratch_key(store, "-spare");
    AUTO_ERROR *error =
        store->ops->copy(store, &whole, spare, NULL, &item) ?: store_look(store, name->key, &item);
    if (!error && doubted_name_has(name, &item)) {
        name->spare = g_steal_pointer(&spare);
        return NULL;
    }
    spare_remove(store, spare);
    if (error_is(error, ERROR_PERMANENT)) {
        log_say(LOG_WARNING,
                "/%s has no spare copy, and an earlier request may still destroy it: %s", name->key,
                error->message);
        return NULL;
    }
    return error_is(error, ERROR_RETRYABLE)
               ? g_steal_pointer(&error)
               : error_new(ERROR_RETRYABLE, "%s has changed while it was copied", name->key);
}

struct error *spare_put_back(struct store *store, const struct doubted_name *name,
                             const struct store_item *found, struct store_item *restored)
{
    *restored = (struct store_item){.type = STORE_NOTHING};
    if (!name->spare)
        return error_ignore(store->ops->remove(store, name->key), ERROR_ABSENT);
    struct store_range whole = {name->spare, .size = name->size};
    TRY(store->ops->copy(store, &whole, name->key,
                         store_disproved(store, STORE_COPIES_IF) ? NULL : found, restored));
    restored->type = STORE_FILE;
    restored->size = name->size;
    return NULL;
}
