/* Deletes blobs, and the markers of directories. */
#include "base/log.h"
#include "base/path.h"
#include "store/azure/operations.h"
#include "store/objects/batch.h"

struct error *azure_remove_found(struct azure_store *azure, const char *key,
                                 const struct store_item *found)
{
    AUTO_AZURE_CALL call = {STORE_DELETE, "DELETE", key, .body = NULL};
    azure_call_expect(&call, found);
    struct error *error = azure_perform(azure, &call);
    /* Snapshots are somebody's backup, which only those of temporary blobs cannot be meant for. */
    if (!azure_call_ended_with(&call, "SnapshotsPresent") ||
        !(path_within(key, STORE_STAGE) || path_within(key, STORE_TURNS)))
        return error;
    error_free(error);
    request_header(&call.headers, "x-ms-delete-snapshots: include");
    return azure_perform(azure, &call);
}

struct error *azure_remove(struct store *store, const char *key)
{
    return azure_remove_found(azure_of(store), key, NULL);
}

/* What has changed or is not empty has been filled by somebody else, and stays. */
static struct error *remove_marker(struct azure_store *azure, const char *key,
                                   const struct store_item *found)
{
    return error_ignore(error_ignore(azure_remove_found(azure, key, found), ERROR_CONFLICT),
                        ERROR_ABSENT);
}

/* A hierarchical namespace may refuse "a/" as a name, or answer for the file "a". */
static struct error *remove_empty_blob(struct azure_store *azure, const char *directory,
                                       const char *suffix, const struct store_item *namesake)
{
    g_autofree char *key = g_strconcat(directory, suffix, NULL);
    struct store_item found;
    AUTO_ERROR *error = azure_look(azure, key, &found);
    if (error_is(error, ERROR_RETRYABLE) || error_is(error, ERROR_DENIED))
        return g_steal_pointer(&error);
    if (error || found.type == STORE_NOTHING || g_str_equal(found.stamp.text, namesake->stamp.text))
        return NULL;
    if (found.size && *suffix == '/')
        log_say(LOG_WARNING, "the blob %s holds bytes, so it stays, and its directory with it",
                key);
    return found.size ? NULL : remove_marker(azure, key, &found);
}

static struct error *remove_markers(struct azure_store *azure, const char *key)
{
    g_autofree char *directory = g_strndup(key, strlen(key) - 1);
    struct store_item namesake;
    TRY(azure_look(azure, directory, &namesake));
    if (namesake.type == STORE_DIRECTORY)
        TRY(remove_marker(azure, directory, &namesake));
    return remove_empty_blob(azure, directory, "/", &namesake)
               ?: remove_empty_blob(azure, directory, PAGE_LEGACY_MARKER, &namesake);
}

static struct error *remove_one(void *context, size_t index)
{
    const struct batch *batch = context;
    const char *key = batch->keys[index];
    TRY(batch_check_look(batch, index));
    return batch_note(batch, index,
                      g_str_has_suffix(key, "/") ? remove_markers(azure_of(batch->store), key)
                                                 : azure_remove(batch->store, key));
}

/* A request for each key, side by side. */
struct error *azure_remove_many(struct store *store, const char *const *keys, size_t count,
                                struct error **refusals)
{
    struct batch batch = batch_begin(store, keys, count, refusals);
    return batch_end(&batch, batch_for_each(&batch, remove_one, &batch));
}
