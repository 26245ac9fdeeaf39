#include "remote/spares.h"

#include <string.h>

#include "base/log.h"
#include "store/stamp.h"

/* The sweep takes what a failure leaves. */
void spare_remove(struct store *store, const char *spare)
{
    if (spare)
        log_error(LOG_INFO, error_ignore(store->ops->remove(store, spare), ERROR_ABSENT));
}

/* Not every server heeds the stamp of the source, and a copy takes its time. */
static struct error *copy_unchanged(struct store *store, const struct store_range *from,
                                    const char *to)
{
    struct store_item item;
    TRY(store->ops->copy(store, from, to, NULL, &item) ?: store_look(store, from->key, &item));
    return item.type == STORE_FILE && g_str_equal(item.stamp.text, from->stamp.text)
               ? NULL
               : error_new(ERROR_CONFLICT, "%s has changed while it was copied", from->key);
}

struct error *spare_make(struct store *store, struct doubted_name *name)
{
    struct store_range whole = {name->key, stamp_of_text(name->stamp), 0, name->size};
    g_autofree char *spare = store_scratch_key(store, "-spare");
    AUTO_ERROR *error = copy_unchanged(store, &whole, spare);
    if (!error) {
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
               : error_recode(g_steal_pointer(&error), ERROR_RETRYABLE);
}

/* The name is the same for each attempt. */
static char *kept_key(const char *key, const char *stamp)
{
    g_autofree char *identity = g_strconcat(key, "/", stamp, NULL);
    return g_strdup_printf(STORE_STAGE "/" STORE_KEPT "late-%.32s",
                           sha256_of(identity, strlen(identity)).hex);
}

struct error *spare_keep(struct store *store, const struct doubted_name *name)
{
    if (!name->spare)
        return NULL;
    g_autofree char *kept = kept_key(name->key, name->stamp);
    struct store_range whole = {name->spare, .size = name->size};
    AUTO_ERROR *error = store->ops->copy(store, &whole, kept, NULL, &(struct store_item){0});
    if (error_is(error, ERROR_RETRYABLE))
        return g_steal_pointer(&error);
    if (error && !error_is(error, ERROR_ABSENT)) /* the spare may be the only copy */
        return error_wrap(g_steal_pointer(&error),
                          "keep what /%s had (to give that up, delete %s on the store)", name->key,
                          name->spare);
    log_say(LOG_WARNING, "an outside writer or a late request has changed /%s. What it had %s %s",
            name->key, error ? "cannot be kept:" : "is kept on the store as",
            error ? error->message : kept);
    return NULL;
}

/* An outside writer who has moved the file back has made the very same object, and has no other. */
static struct error *keep_landed(struct store *store, const char *key,
                                 const struct store_item *landed)
{
    if (landed->type != STORE_FILE || landed->size == 0)
        return NULL;
    g_autofree char *kept = kept_key(key, landed->stamp.text);
    struct store_range whole = {key, landed->stamp, 0, landed->size};
    struct error *error = copy_unchanged(store, &whole, kept);
    if (error && !error_is(error, ERROR_PERMANENT))
        return error_recode(error, ERROR_BUSY); /* the real name is untouched */
    if (!error)
        log_say(LOG_WARNING, "what has landed on /%s is kept on the store as %s", key, kept);
    return error;
}

struct error *spare_put_back(struct store *store, const struct doubted_name *name,
                             const struct store_item *found, struct store_item *restored)
{
    *restored = (struct store_item){.type = STORE_NOTHING};
    TRY(keep_landed(store, name->key, found));
    if (!name->spare)
        return error_ignore(store->ops->remove(store, name->key), ERROR_ABSENT);
    struct store_range whole = {name->spare, .size = name->size};
    TRY(store->ops->copy(store, &whole, name->key,
                         store_disproved(store, STORE_COPIES_IF) ? NULL : found, restored));
    restored->type = STORE_FILE;
    restored->size = name->size;
    return NULL;
}
