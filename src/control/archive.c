#include "control/archive.h"

#include "base/path.h"
#include "ops/replay.h"
#include "volume/config.h"

static bool holds(const char *directory, const char *name)
{
    g_autofree char *path = g_build_filename(directory, name, NULL);
    return g_file_test(path, G_FILE_TEST_EXISTS);
}

static struct error *open_store(const char *source, const char *options, struct archive *archive)
{
    __attribute__((cleanup(config_clear))) struct config config;
    config_init(&config);
    TRY(config_load(&config, source, (const char *[]){options, NULL}));
    TRY(config_open_store(&config, &archive->store));
    TRY(archive->store->ops->connect(archive->store));
    TRY(replay(NULL, archive->store, 0, &archive->scratch));
    return journal_open_to_read(archive->scratch, &archive->journal);
}

struct error *archive_open(const char *source, const char *options, struct archive *archive)
{
    json_auto_t *reply = NULL;
    *archive = (struct archive){0};
    if (strstr(source, "://") || config_is_volume(source))
        return open_store(source, options, archive);
    g_autofree char *path =
        g_file_test(source, G_FILE_TEST_IS_DIR) ? path_resolve(source) : g_strdup(source);
    AUTO_LOCATION location = {0};
    AUTO_ERROR *elsewhere = location_find(path, &location);
    archive->mount = g_strdup(location.anchor);
    archive->inside = g_strdup(location.inside);
    if (elsewhere && !error_is(elsewhere, ERROR_NOT_MOUNTED))
        return g_steal_pointer(&elsewhere);
    if (elsewhere && holds(source, STORE_META))
        return open_store(source, options, archive);
    if (elsewhere && holds(source, "journal.db"))
        return journal_open_to_read(path, &archive->journal);
    if (elsewhere)
        return error_new(ERROR_NOT_FOUND,
                         "%s is no mounted path, state directory or store of stagefs", source);
    TRY(client_call(archive->mount, json_pack("{ss}", "op", "status"), &reply));
    g_autofree char *state = text_in(json_object_get(reply, "status"), "state");
    if (!state)
        return error_new(ERROR_NOT_PERMITTED,
                         "only root and the mount's owner may read its history");
    return journal_open_to_read(state, &archive->journal);
}

struct error *archive_open_tree(const char *source, const char *options, struct archive *archive)
{
    TRY(archive_open(source, options, archive));
    if (archive->inside && path_within(archive->inside, STORE_META))
        return error_new(ERROR_USAGE,
                         "%s lies in a clone or a snapshot, which has no history of its own: name "
                         "the original, from outside of stagefs run",
                         source);
    return NULL;
}

struct error *archive_open_at(const struct archive *present, const char *moment,
                              struct archive *past)
{
    json_auto_t *reply = NULL;
    int64_t commit;
    *past = (struct archive){0};
    TRY(moment_resolve(present->journal, moment, &commit));
    if (present->mount) {
        TRY(client_call(present->mount, json_pack("{ss sI}", "op", "replay", "commit", commit),
                        &reply));
        past->scratch = text_in(reply, "directory");
    } else {
        TRY(replay(present->journal, present->store, commit, &past->scratch));
    }
    return journal_open_to_read(past->scratch, &past->journal);
}

void archive_close(struct archive *archive)
{
    journal_close(archive->journal);
    store_close(archive->store);
    replay_remove(archive->scratch);
    g_free(archive->scratch);
    g_free(archive->mount);
    g_free(archive->inside);
}
