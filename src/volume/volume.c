#include "volume/volume.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/patience.h"
#include "journal/flusher.h"
#include "ops/replay.h"

/* Waits for as long as publishing gets on. */
static struct error *await_store(const struct volume *volume)
{
    int64_t request = publisher_request(volume->publisher);
    struct patience patience = patience_begin(volume->config->timeout);
    for (;;) {
        AUTO_ERROR *error = publisher_await(volume->publisher, request, patience_next_check());
        if (!error)
            return NULL;
        patience.progress = MAX(patience.progress, content_last_progress(volume->content));
        AUTO_ERROR *end =
            error_is(error, ERROR_IN_PROGRESS) ? patience_check(&patience) : error_copy(error);
        if (end)
            return error_new(error_is(end, ERROR_INTERRUPTED) ? ERROR_INTERRUPTED
                             : error_is(end, ERROR_STORE_FULL) || error_is(end, ERROR_DISK_FULL)
                                 ? ERROR_STORE_FULL
                                 : ERROR_PERMANENT,
                             "fsync: %s", error->message);
    }
}

/* Without sync=store, a store that takes nothing fails no fsync: the bytes are still on it. */
struct error *volume_fsync(const struct volume *volume, struct handle *handle)
{
    if (volume->config->read_only)
        return NULL;
    TRY(fs_fsync(volume->fs, handle));
    int64_t ino = handle ? fs_handle_inode(handle) : 0;
    struct borrowed borrowed;
    TRY(publisher_find_borrowed(volume->publisher, ino, &borrowed));
    if (volume->config->sync_store)
        TRY(await_store(volume));
    else if (borrowed.version)
        log_error(LOG_INFO, await_store(volume));
    return borrowed.version ? borrowed_check(volume->journal, &borrowed) : NULL;
}

/* One for each store and role, so that the same command finds its state again. */
static char *state_of(const struct config *config, const char *store)
{
    if (config->state)
        return g_strdup(config->state);
    const char *follower = config->read_only ? config->mountpoint : NULL;
    g_autofree char *identity =
        g_strjoin("\n", store, config->store.endpoint ?: "", follower ?: "", NULL);
    g_autofree char *label = g_path_get_basename(store);
    g_strcanon(label, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-", '_');
    return g_strdup_printf("%s/stagefs/%.40s-%.12s", g_get_user_state_dir(), label,
                           sha256_of(identity, strlen(identity)).hex);
}

struct error *volume_identify(const struct config *config, char **name, char **state)
{
    struct store *store = NULL;
    TRY(config_open_store(config, &store));
    *name = g_strdup(store->name);
    *state = state_of(config, store->name);
    store_close(store);
    return NULL;
}

char *volume_reader_state(const char *state)
{
    return path_join(state, "reader");
}

static struct error *check_apart(const char *what, const char *path, const char *other_what,
                                 const char *other)
{
    if (!other)
        return NULL;
    g_autofree char *first = path_resolve(path);
    g_autofree char *second = path_resolve(other);
    if (!path_within(first + 1, second + 1) && !path_within(second + 1, first + 1))
        return NULL;
    return error_new(ERROR_USAGE, "the %s %s and the %s %s must not lie inside each other", what,
                     path, other_what, other);
}

/* Each past moment has a journal of its own, in which the tree stops at its commit. */
static struct error *open_past(struct volume *volume, const char *state, struct stash **stash)
{
    int64_t commit;
    TRY(volume->store->ops->connect(volume->store));
    *stash = stash_new(g_get_tmp_dir());
    TRY(moment_resolve_on_store(volume->store, *stash, volume->config->at, &commit));
    g_autofree char *directory = g_strdup_printf("%s/at-%" PRId64, state, commit);
    TRY(journal_open(directory, &volume->journal));
    journal_enter(volume->journal);
    setting_set_number(volume->journal, "at", commit);
    return journal_leave(volume->journal, NULL);
}

static struct error *open_present(struct volume *volume, const char *state)
{
    TRY(journal_open(state, &volume->journal));
    journal_enter(volume->journal);
    return journal_leave(
        volume->journal,
        setting_number(volume->journal, "at")
            ? error_new(ERROR_USAGE, "the state directory %s holds a past moment: choose another",
                        state)
            : NULL);
}

static struct error *open_state(struct volume *volume)
{
    const struct config *config = volume->config;
    const char *store = volume->store->name;
    g_autofree char *state = config->journal ? g_strdup(config->journal) : state_of(config, store);
    TRY(check_apart("state directory", state, "mountpoint", config->mountpoint));
    if (*store == '/') {
        TRY(check_apart("store", store, "mountpoint", config->mountpoint));
        TRY(check_apart("store", store, "state directory", state));
    }
    g_autoptr(stash_t) stash = NULL;
    TRY(config->at ? open_past(volume, state, &stash) : open_present(volume, state));
    struct statvfs disk;
    if (statvfs(state, &disk))
        return error_system(errno, "%s", state);
    int64_t tenth = (int64_t)(disk.f_blocks * disk.f_frsize) / 10;
    struct content_options options = {config->cache_size ? config->cache_size
                                                         : CLAMP(tenth, 256 * MIB, 10 * GIB),
                                      config->timeout, config->read_only, config->refuse_outside};
    TRY(remote_open(
        volume->journal, volume->store,
        &(struct remote_options){config->read_only, config->lease, g_steal_pointer(&stash)},
        &volume->remote));
    return content_open(volume->remote, &options, &volume->content);
}

/* A reader without a mount stays only for a command, which may be following the history. */
static int64_t time_to_see_commits(const struct config *config)
{
    bool is_reader = config->read_only && config->journal && !config->at;
    return CLAMP(config->refresh, 200 * MILLISECOND, is_reader ? 2 * SECOND : NEVER);
}

static struct error *open_publisher(struct volume *volume)
{
    const struct config *config = volume->config;
    g_autofree char *holder = g_strdup_printf("%s@%s:%s", g_get_user_name(), g_get_host_name(),
                                              config->mountpoint ?: "(no mount)");
    volume->holder = g_strndup(holder, 255);
    struct publish_options options = {.follow = config->read_only,
                                      .takeover = config->takeover,
                                      .create = config->create,
                                      .readback = config->verify == VERIFY_READBACK,
                                      .trust_sizes = config->verify == VERIFY_SIZE,
                                      .record_links = config->record_links,
                                      .refresh = time_to_see_commits(config),
                                      .keep = config->keep,
                                      .commit_size = config->commit_size,
                                      .holder = volume->holder,
                                      .markers = config->markers,
                                      .key = volume->key};
    TRY(publisher_new(volume->remote, volume->tree, volume->content, volume->listings, &options,
                      &volume->publisher));
    return publisher_start(volume->publisher);
}

struct error *volume_open(struct volume *volume, const struct config *config)
{
    *volume = (struct volume){.config = config};
    if (config->sign_key)
        TRY(key_load(config->sign_key, true, &volume->key));
    TRY(config_open_store(config, &volume->store));
    TRY(open_state(volume));
    TRY(tree_open(volume->journal, volume->store, config->read_only, &volume->tree));
    volume->listings =
        listings_new(volume->tree, volume->content,
                     (struct listings_options){config->refresh, config->timeout, config->at != NULL,
                                               config->commit_size});
    TRY(fs_open(volume->tree, volume->content, volume->store, volume->listings,
                config->reverts_kills, &volume->fs));
    TRY(open_publisher(volume));
    /* With the root listed, new files can be written even if the store goes down. */
    struct fs_entry entry;
    return fs_lookup(volume->fs, ROOT_INO, STORE_META, &entry);
}

struct task volume_task(const struct volume *volume)
{
    return (struct task){.store = volume->store,
                         .journal = volume->journal,
                         .remote = volume->remote,
                         .content = volume->content,
                         .listings = volume->listings,
                         .fs = volume->fs,
                         .publisher = volume->publisher,
                         .read_only = volume->config->read_only,
                         .actor = {getuid(), getgid(), getpid(), "stagefs"},
                         .umask = S_IWGRP | S_IWOTH,
                         .deadline = NEVER};
}

void volume_stop(struct volume *volume, int64_t deadline)
{
    if (volume->publisher)
        publisher_stop(volume->publisher, deadline);
}

void volume_close(struct volume *volume)
{
    volume_stop(volume, 0);
    fs_close(volume->fs);
    listings_stop(volume->listings);
    if (volume->content)
        content_stop_fetching(volume->content);
    publisher_free(volume->publisher);
    listings_free(volume->listings);
    tree_close(volume->tree);
    content_close(volume->content);
    if (volume->journal) /* a notice of the flusher would wake the remote */
        journal_stop_flusher(volume->journal);
    remote_close(volume->remote);
    journal_close(volume->journal);
    store_close(volume->store);
    g_free(volume->holder);
    EVP_PKEY_free(volume->key);
    *volume = (struct volume){0};
}
