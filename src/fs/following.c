#include "fs/following.h"

#include "base/blocking.h"
#include "base/log.h"
#include "base/patience.h"
#include "base/scope.h"
#include "fs/presence.h"
#include "journal/places.h"
#include "remote/replaced.h"

/* A file up to this size is downloaded before it is known which version it is. */
#define LARGEST_UNSEEN (32 * MIB)
/* The first listing may have been under way before the change. */
#define MOST_LISTINGS 2
#define LONGEST_BACKOFF 4

struct chase {
    const struct fs *fs;
    struct remote *remote;
    uint32_t caller;
    const char *key;
    int64_t gone, size; /* the latest version that was not there */
    bool is_behind;     /* that was found out in the last round */
    unsigned listings, waits;
    bool has_ended;
};

static struct error *place_at(const struct chase *chase, struct place **place)
{
    journal_enter_briefly(chase->fs->journal);
    *place = place_get(chase->fs->journal, chase->key);
    if (*place && (*place)->kind != PLACE_FILE)
        g_clear_pointer(place, place_free);
    return journal_leave(chase->fs->journal, NULL);
}

/* A writer that is nearer to the store can replace each version before this mount, having read its
 * record, gets to it. So the download comes first, and then the record that tells what it is. */
static struct error *take_unseen(struct chase *chase)
{
    int64_t limit = MIN(LARGEST_UNSEEN, chase->fs->content->options.cache_size / 2), version = 0;
    g_autoptr(GBytes) bytes = NULL;
    if (!chase->is_behind || chase->size > limit)
        return remote_catch_up(chase->remote, false);
    TRY(remote_pause_at_download(chase->remote, chase->caller, chase->key, limit, &bytes,
                                 &version));
    chase->has_ended = version != 0;
    return version ? content_supply(chase->fs->content, version, bytes) : NULL;
}

/* Another thread may catch up during the download. */
static struct error *take_known(struct chase *chase, const struct place *place)
{
    struct error *error = content_begin_reading(chase->fs->content, place->version, REACH_STREAM)
                              ?: presence_check(chase->fs->presence, place, PRESENCE_IN_FLUX);
    chase->is_behind = true;
    chase->gone = place->version;
    chase->size = place->size;
    chase->listings = chase->waits = 0;
    if (error)
        return error_ignore(error_ignore(error, ERROR_SOURCE_CHANGED), ERROR_VERSION_GONE);
    g_autoptr(place_t) now = NULL;
    remote_pause(chase->remote, chase->caller);
    TRY(place_at(chase, &now));
    chase->has_ended = now && now->version == place->version;
    if (!chase->has_ended)
        remote_resume(chase->remote, chase->caller);
    return NULL;
}

/* Either the writer's commit is not done, or somebody else has changed the file. */
static struct error *await_successor(struct chase *chase, const struct place *place,
                                     const struct patience *patience)
{
    const struct fs *fs = chase->fs;
    g_autoptr(GPtrArray) expected = remote_expected_steps(chase->remote);
    chase->is_behind = false;
    if (expected) {
        chase->waits++;
        return patience_back_off(patience, MIN(chase->waits - 1, LONGEST_BACKOFF));
    }
    chase->has_ended = chase->listings++ == MOST_LISTINGS;
    journal_enter_briefly(fs->journal);
    int64_t directory = chase->has_ended ? 0 : tree_parent(fs->journal, place->ino);
    TRY(journal_leave(fs->journal, NULL));
    listings_distrust(fs->listings, directory);
    return listings_visit(fs->listings, directory);
}

static struct error *take_round(struct chase *chase, const struct patience *patience)
{
    g_autoptr(place_t) place = NULL;
    TRY(take_unseen(chase));
    if (chase->has_ended)
        return NULL;
    TRY(place_at(chase, &place));
    chase->has_ended = !place;
    return !place                          ? NULL
           : place->version == chase->gone ? await_successor(chase, place, patience)
                                           : take_known(chase, place);
}

static struct error *run_chase(struct chase *chase)
{
    struct patience patience = patience_begin(chase->fs->content->options.patience);
    blocking_begins();
    for (;;) {
        struct error *error = take_round(chase, &patience);
        if (error_is(error, ERROR_RETRYABLE) && !error_is(error, ERROR_INTERRUPTED) &&
            !chase->has_ended) {
            log_error(LOG_INFO, error);
            error = patience_back_off(&patience, LONGEST_BACKOFF);
        }
        if (error || chase->has_ended)
            return error;
        TRY(patience_check(&patience));
    }
}

static struct error *find_place(const struct fs *fs, int64_t ino, struct place **found,
                                bool *is_past)
{
    journal_enter_briefly(fs->journal);
    *is_past = setting_number(fs->journal, "at");
    g_autoptr(GPtrArray) places = places_of_inode(fs->journal, ino);
    FOR_EACH(struct place, place, places)
        if (!*found && place->kind == PLACE_FILE)
            *found = place_copy(place);
    return journal_leave(fs->journal, NULL);
}

/* Of a large file that stays as it is, nothing is downloaded that its reader may not want. */
static struct error *check_content(const struct fs *fs, const struct node *node,
                                   const struct place *place, enum content_location location)
{
    if (node->size <= BLOCK_SIZE || !place || place->version != node->version)
        return content_begin_reading(fs->content, node->version, REACH_WHOLE);
    if (replaced_lately(remote_replaced(fs->content->remote), place->path))
        return content_begin_reading(fs->content, node->version, REACH_WHOLE)
                   ?: presence_check(fs->presence, place, PRESENCE_IN_FLUX);
    return location == CONTENT_REMOTE ? presence_check(fs->presence, place, node->ctime) : NULL;
}

/* A past tree or a snapshot has nothing newer to turn to. */
static struct error *secure(const struct fs *fs, uint32_t caller, const struct node *node,
                            bool *is_gone)
{
    struct remote *remote = fs->content->remote;
    enum content_location location;
    g_autoptr(place_t) place = NULL;
    bool is_past;
    TRY(content_locate(fs->content, node->version, &location));
    if (location == CONTENT_CACHED || node->tx)
        return NULL;
    TRY(find_place(fs, node->ino, &place, &is_past));
    g_autofree char *key =
        place ? g_strdup(place->path) : replaced_key_of(remote_replaced(remote), node->version);
    if (is_past || (!key && node->nlink > 0))
        return NULL;
    struct error *error = check_content(fs, node, place, location);
    *is_gone = error_is(error, ERROR_SOURCE_CHANGED);
    if (!*is_gone || !key)
        return error;
    error_free(error);
    return run_chase(
        &(struct chase){fs, remote, caller, key, node->version, node->size, .is_behind = true});
}

struct error *following_open(const struct fs *fs, uint32_t caller, int64_t id,
                             const struct node *node)
{
    struct node now;
    bool is_gone = false;
    remote_resume(fs->content->remote, caller);
    struct error *error = node->size > 0 ? secure(fs, caller, node, &is_gone) : NULL;
    if (error_is(error, ERROR_INTERRUPTED))
        return error;
    log_error(LOG_INFO, error);
    if (!is_gone)
        return NULL;
    /* Once a file has changed, its id leads to a copy without a name. */
    TRY(fs_getattr(fs, id, &now));
    if (now.nlink == 0)
        return error_plain(ERROR_SOURCE_CHANGED);
    remote_resume(fs->content->remote, caller);
    return NULL;
}

/* The kernel walks only once more, so that must not meet the rest of the same catching up. */
struct error *following_miss(const struct fs *fs, int64_t directory)
{
    struct node node;
    TRY(tree_read_node(fs->tree, directory, &node));
    if (!node.ino || node.nlink > 0)
        return NULL;
    if (!remote_is_paused(fs->content->remote))
        log_error(LOG_INFO, remote_catch_up(fs->content->remote, false));
    return error_plain(ERROR_SOURCE_CHANGED);
}
