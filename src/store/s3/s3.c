/* An S3 bucket, or a prefix in one, as a store. */
#include <string.h>

#include "store/s3/list.h"
#include "store/s3/operations.h"
#include "store/s3/versions.h"

static struct error *s3_connect(struct store *store)
{
    struct s3_store *s3 = s3_of(store);
    AUTO_CALL call;
    struct error *error = s3_ask_for_page(
        s3, &call, (struct s3_page){.prefix = s3->address.prefix, .only_first = true});
    if ((error_is(error, ERROR_PROTOCOL) || error_is(error, ERROR_GARBLED)) &&
        http_succeeded(&call.reply))
        error_reword(error_recode(error, ERROR_PROTOCOL),
                     "this is no S3 server: check the endpoint");
    if (error_is(error, ERROR_ABSENT))
        error_reclassify(error, ERROR_PERMANENT);
    return error_wrap(error, "%s at %s", store->name, s3->address.authority ?: "AWS");
}

struct error *s3_put_if(struct store *store, const char *key, const struct store_source *source,
                        struct s3_condition condition, struct store_item *stored)
{
    AUTO_CALL call = {STORE_PUT, "PUT", key, .body = source, .destroys = true};
    TRY(s3_cleaner_before_write(s3_of(store), key));
    TRY(s3_prepare_object(s3_of(store), &call));
    TRY(s3_call_expect(s3_of(store), &call, condition));
    s3_call_mtime(&call, source->mtime);
    TRY(s3_conflict_if_gone(&call, condition.expect, s3_perform(s3_of(store), &call)));
    struct store_item item = {.type = STORE_FILE,
                              .size = source->size,
                              .mtime =
                                  source->mtime ?: http_time(http_header(&call.reply, "date"))};
    /* Any web server can answer 200. The ETag shows that an object was made. */
    TRY(error_wrap(etag_parse(http_header(&call.reply, "etag"), &item.stamp), "PUT %s", key));
    if (stored)
        *stored = item;
    return NULL;
}

struct error *s3_put(struct store *store, const char *key, const struct store_source *source,
                     const struct store_item *expect, struct store_item *stored)
{
    return s3_put_if(store, key, source, s3_condition(s3_of(store), STORE_PUTS_IF, expect), stored);
}

static void s3_close(struct store *store)
{
    struct s3_store *s3 = s3_of(store);
    link_pool_free(s3->links);
    s3_cleaner_free(s3->cleaner);
    s3_keyring_free(s3->keyring);
    s3_placement_clear(&s3->placement);
    s3_address_clear(&s3->address);
    g_free(s3);
}

static void s3_tell_quirks(struct store *store, GPtrArray *quirks)
{
    struct s3_store *s3 = s3_of(store);
    store_add_quirk(quirks, s3->quirks.is_google,
                    "it answers as Google Cloud Storage, so conditions name generations");
    store_add_quirk(quirks, s3->quirks.is_seaweedfs, "it answers as SeaweedFS");
    store_add_quirk(quirks, s3_serves_files(s3),
                    "it answers as rclone, which writes objects in place");
    store_add_quirk(quirks, s3_condition(s3, STORE_PUTS_IF, NULL).spelling == S3_BARE,
                    "conditions need ETags without quotes");
    store_add_quirk(quirks, s3->quirks.deletes_singly, "each deletion takes a request");
    store_add_quirk(quirks, s3->quirks.denies_missing_keys,
                    "a missing key gives 403, which a listing settles");
}

static const struct store_ops s3_ops = {
    .connect = s3_connect,
    .tell_quirks = s3_tell_quirks,
    .stat = s3_stat,
    .list = s3_list,
    .get = s3_get,
    .put = s3_put,
    .remove = s3_remove,
    .close = s3_close,
    .copy = s3_copy,
    .remove_many = s3_remove_many,
    .upload_begin = s3_upload_begin,
    .upload_part = s3_upload_part,
    .upload_finish = s3_upload_finish,
    .upload_abort = s3_upload_abort,
    .drop_versions = s3_drop_versions,
    .trial = s3_trial,
};

struct error *s3_store_open(const struct store_config *config, struct store **store)
{
    struct s3_store *s3 = store_new(sizeof *s3, &s3_ops, STORE_OBJECTS | STORE_CHECKS_HASH, config);
    *store = &s3->store;
    s3->links = link_pool_new(*store, config, sizeof(struct link));
    s3->cleaner = s3_cleaner_new();
    /* A mistake in the address is named first, although a profile may have to complete it. */
    AUTO_ERROR *without_keys = s3_keyring_open(config, &s3->keyring);
    TRY(s3_address_parse(config, s3_keyring_profile(s3->keyring), &s3->address));
    TRY(s3_placement_parse(config, &s3->placement));
    s3->store.name = g_strconcat("s3://", s3->address.bucket, "/", s3->address.prefix, NULL);
    s3->store.name[strlen(s3->store.name) - 1] = '\0';
    if (g_str_equal(s3->address.scheme, "https"))
        s3->store.capabilities |= STORE_SECURE_CHANNEL;
    s3->region = s3->address.region;
    pthread_mutex_init(&s3->region_lock, NULL);
    return g_steal_pointer(&without_keys);
}
