#include "control/archive.h"

#include <string.h>

#include "base/log.h"
#include "base/path.h"
#include "base/signature.h"
#include "control/location.h"
#include "ops/audit.h"
#include "ops/history.h"
#include "ops/job.h"
#include "store/logins.h"
#include "volume/config.h"

static bool holds(const char *directory, const char *name)
{
    g_autofree char *path = g_build_filename(directory, name, NULL);
    return g_file_test(path, G_FILE_TEST_EXISTS);
}

static struct error *open_store(const char *source, const char *options, struct archive *archive)
{
    AUTO_CONFIG config = config_default();
    TRY(config_load(&config, source, (const char *[]){options, NULL}));
    TRY(config_open_store(&config, &archive->store));
    TRY(logins_give_up(archive->store->ops->connect(archive->store)));
    archive->stash = stash_new(g_get_tmp_dir());
    if (archive->reads_records_itself)
        return NULL;
    TRY(past_open_from(NULL, (struct log_source){archive->store, .stash = archive->stash}, 0, NULL,
                       &archive->past));
    archive->journal = archive->past.journal;
    return NULL;
}

static struct error *ask_daemon(const struct archive *archive, const char *op, json_t *request,
                                json_t **reply)
{
    struct access *access = &archive->client->access;
    field_put_text(request, "op", op);
    return access->call(access, &archive->location, request, NULL, reply);
}

static struct error *open_mount(struct archive *archive)
{
    json_auto_t *request = json_object(), *reply = NULL;
    struct error *error = ask_daemon(archive, "state", request, &reply);
    if (error_is(error, ERROR_NOT_PERMITTED))
        return error_reword(error, "only root and the mount's owner may read its history");
    g_autofree char *state = client_reach_state(reply);
    return error || !state || archive->reads_records_itself
               ? error
               : journal_open_to_read(state, &archive->journal);
}

static struct error *hear(void *client, json_t *message)
{
    client_hear(client, message);
    json_decref(message);
    return NULL;
}

struct error *archive_open(struct client *client, const char *source, const char *options,
                           struct archive *archive)
{
    archive->client = client;
    archive->observer = (struct task_observer){.tell = hear, .context = client};
    if (!g_str_has_prefix(source, VOLUME_PREFIX) &&
        (strstr(source, "://") || config_is_volume(source)))
        return open_store(source, options, archive);
    g_autofree char *path =
        g_file_test(source, G_FILE_TEST_IS_DIR) ? path_resolve(source) : g_strdup(source);
    AUTO_ERROR *elsewhere = client->access.locate(&client->access, path, &archive->location);
    if (!error_is(elsewhere, ERROR_NOT_MOUNTED))
        return elsewhere ? g_steal_pointer(&elsewhere) : open_mount(archive);
    if (holds(source, STORE_META))
        return open_store(source, options, archive);
    if (holds(source, "journal.db"))
        return journal_open_to_read(path, &archive->journal);
    return error_new(ERROR_NOT_FOUND, "%s is no mounted path, state directory or store of stagefs",
                     source);
}

void archive_close(struct archive *archive)
{
    if (!archive->store)
        journal_close(archive->journal);
    past_close(&archive->past);
    stash_free(archive->stash);
    store_close(archive->store);
    location_clear(&archive->location);
}

struct error *archive_tree_query(const struct archive *archive, const char *what, json_t **query)
{
    const char *inside = archive->location.inside;
    if (inside && path_within(inside, STORE_META))
        return error_new(ERROR_USAGE,
                         "%s lies in a clone or a snapshot, which has no history of its own: name "
                         "the original, from outside of stagefs run",
                         archive->location.existing);
    *query = json_pack("{ss}", "what", what);
    field_put_text(*query, "path", inside ? inside : "");
    return NULL;
}

/* A past tree may need records from the store, and only the daemon has its credentials. */
struct error *archive_ask(const struct archive *archive, json_t *query, json_t **reply)
{
    if (archive->location.inside && (!archive->journal || json_object_get(query, "at")))
        return ask_daemon(archive, "history", query, reply);
    struct history history = {archive->journal, archive->store, NULL, &archive->observer,
                              archive->stash};
    return history_answer(&history, query, *reply = json_object());
}

/* A daemon that answers the questions itself commits before each. */
void archive_follow(const struct archive *archive, struct channel *channel)
{
    if (archive->location.inside && archive->journal)
        log_error(LOG_INFO,
                  (archive->location.label
                       ? stores_connect(&archive->client->stores, archive->location.label, channel)
                       : client_connect_apart(&archive->location, channel))
                      ?: channel_send(channel, request_new("follow")));
}

struct error *archive_verify(const struct archive *archive, const struct verification *what,
                             json_t **report)
{
    struct sha256 hash;
    g_autoptr(EVP_PKEY) key = NULL;
    bool mounted = archive->location.inside;
    if (what->head && !sha256_parse(what->head, &hash))
        return error_new(ERROR_USAGE, "--head takes the 64 digits that verify has printed before");
    if (what->deep && !mounted && !archive->store)
        return error_new(ERROR_USAGE, "--deep reads the store: name that, or a mount");
    if (what->repair && !mounted)
        return error_new(ERROR_USAGE, "--repair writes to the store: mount it, and name the mount");
    if (what->key)
        TRY(key_load(what->key, false, &key));
    struct audit_options options = {what->deep, what->head ? hash.hex : NULL, key,
                                    &archive->observer, .is_replayed = archive->store};
    if (!mounted) {
        struct error *error =
            audit(archive->journal, archive->store, &options, *report = json_object());
        archive->client->show(NULL);
        return error;
    }
    json_auto_t *request = json_pack("{sb}", "deep", what->deep);
    g_autoptr(GBytes) bytes = key ? key_to_bytes(key) : NULL;
    field_put_hash(request, "head", options.head);
    field_put_bytes(request, "key", bytes);
    return ask_daemon(archive, what->repair ? "repair" : "audit", request, report);
}
