/* A container of Azure Blob Storage, or a prefix in one, as a store. */
#include "base/log.h"
#include "store/azure/operations.h"

static void azure_close(struct store *store)
{
    struct azure_store *azure = azure_of(store);
    link_pool_free(azure->links);
    g_clear_pointer(&azure->credentials, azure_credentials_release);
    azure_address_clear(&azure->address);
    g_free(azure->password_file);
    g_free(azure->origin);
    g_free(azure);
}

static void azure_tell_quirks(struct store *store, GPtrArray *quirks)
{
    const struct azure_store *azure = azure_of(store);
    store_add_quirk(quirks, azure->is_azurite, "it answers as the emulator Azurite");
    store_add_quirk(
        quirks, azure->refuses_urls && !azure->is_azurite,
        "it cannot read its own blobs, so the bytes of a copy pass through this machine");
}

static const struct store_ops azure_ops = {
    .connect = azure_connect,
    .tell_quirks = azure_tell_quirks,
    .stat = azure_stat,
    .list = azure_list,
    .get = azure_get,
    .put = azure_put,
    .remove = azure_remove,
    .close = azure_close,
    .copy = azure_copy,
    .remove_many = azure_remove_many,
    .upload_begin = azure_upload_begin,
    .upload_part = azure_upload_part,
    .upload_finish = azure_upload_finish,
    .upload_abort = azure_upload_abort,
    .trial = azure_trial,
};

static struct error *take_options(const struct store_config *config, struct azure_store *azure)
{
    static const char *const tiers[] = {"Hot", "Cool", "Cold"};
    if (config->sse || config->sse_key)
        return error_new(ERROR_USAGE, "sse= and sse_key= are for S3: Azure encrypts every blob, "
                                      "with the key that is set for the account or the container");
    for (size_t i = 0; config->storage_class && i < G_N_ELEMENTS(tiers); i++)
        if (g_ascii_strcasecmp(config->storage_class, tiers[i]) == 0)
            azure->tier = tiers[i];
    if (config->storage_class && !azure->tier)
        return error_new(ERROR_USAGE, "on Azure, storage_class is Hot, Cool or Cold; a blob in the "
                                      "archive could not be read, checked or renamed");
    return NULL;
}

static struct error *find_server(const struct store_config *config, struct azure_store *azure)
{
    struct azure_address *address = &azure->address;
    const char *origin;
    TRY(azure_credentials_find(config->password_file, address->account, &azure->credentials,
                               &origin));
    azure->origin = g_strdup(origin);
    azure->password_file = g_strdup(config->password_file);
    TRY(error_wrap(azure_address_find_server(address, config->endpoint, azure->credentials), "%s",
                   config->endpoint ? "endpoint=" : origin));
    if (g_str_equal(address->endpoint.scheme, "https"))
        azure->store.capabilities |= STORE_SECURE_CHANNEL;
    else if (!address_is_loopback(address->endpoint.host))
        log_say(LOG_WARNING,
                "%s crosses the network in clear text, with any SAS: use an endpoint with https://",
                azure->store.name);
    return NULL;
}

struct error *azure_store_open(const struct store_config *config, struct store **store)
{
    struct azure_store *azure = store_new(
        sizeof *azure, &azure_ops, STORE_OBJECTS | STORE_CHECKS_HASH | STORE_BENDS_PATHS, config);
    *store = &azure->store;
    azure->links = link_pool_new(*store, config, sizeof(struct link));
    pthread_mutex_init(&azure->lock, NULL);
    struct azure_address *address = &azure->address;
    TRY(azure_address_parse(config->url, address));
    g_autofree char *name =
        g_strjoin("/", "az:/", address->account, address->container, address->prefix, NULL);
    azure->store.name = g_strndup(name, strlen(name) - 1);
    return take_options(config, azure) ?: find_server(config, azure);
}
