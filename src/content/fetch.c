/* Downloads blocks into the cache, and checks each on its way: by its checksum, or else by looking
 * at the file after the block has arrived. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"
#include "content/internal.h"
#include "content/steady.h"
#include "journal/attic.h"
#include "journal/backlog.h"
#include "journal/events.h"
#include "journal/tree.h"
#include "store/stamp.h"

/* A download that flows holds a connection, so there are few, and each ends now and then. */
#define CONNECTIONS_PER_FLOW 8
#define LONGEST_FLOW 1024 /* blocks */
#define FLOW_PATIENCE (500 * MILLISECOND)
/* Blocks without checksums wait in memory for the look, which so many of them share. */
#define MOST_HELD 8
#define LOOK_PATIENCE (2 * SECOND)

struct fetch {
    struct content *content;
    struct blob *blob;
    int64_t next, end; /* the blocks that are still to come */
    int64_t awaited;   /* a block that a reader waits for, or -1 */
    int64_t last_end;  /* up to which `end` may grow, if it flows; else 0 */
    GBytes *sums;
    char *buffer;
    size_t filled;
    GQueue held; /* whole blocks from `next` on, which nobody may see yet */

    /* Of the running download. */
    const char *key;
    struct place *place;
    struct place_watch *watch;
    struct store_item seen;
    bool confirmed;
    bool needs_look, needs_second_read;
    struct steady_look *look; /* one that got no answer in time */
};

struct store_item item_of_place(const struct place *place)
{
    struct store_item item = {.type = place->kind == PLACE_DIRECTORY ? STORE_DIRECTORY : STORE_FILE,
                              .size = place->size,
                              .mtime = place->mtime,
                              .stamp = stamp_of_kept(place->stamp)};
    if (g_strcmp0(place->stamp, STAMP_DISPROVEN) == 0)
        item.type = STORE_OTHER; /* or it would match a file whose stamp tells nothing */
    return item;
}

static struct error *moving(const struct fetch *fetch)
{
    return error_new(ERROR_RETRYABLE, "%s is being moved on the store", fetch->place->path);
}

static struct error *changed(const struct fetch *fetch)
{
    return error_new(ERROR_SOURCE_CHANGED, "%s has changed on the store", fetch->place->path);
}

/* Downloads that run side by side must agree on the exact stamp, so the first one's counts. Needs
 * the journal's lock. */
static void refine_stamp(struct content *content, struct place *place,
                         const struct store_item *found)
{
    struct journal *journal = content->journal;
    g_autoptr(place_t) now = place_get(journal, place->path);
    if (!now || now->version != place->version)
        return;
    struct stamp known = stamp_of_kept(now->stamp);
    bool is_first = stamp_is_coarse(&known) && !stamp_is_coarse(&found->stamp);
    g_free(place->stamp);
    place->stamp =
        is_first ? stamp_to_keep(found, stamp_tick(content->store, found)) : g_strdup(now->stamp);
    if (is_first)
        place_refine_stamp(journal, place, place->stamp);
}

/* Without checksums, only the stamp and the watch tell that these are the right bytes. */
static struct error *confirm_source(struct fetch *fetch, const struct store_item *found)
{
    struct journal *journal = fetch->content->journal;
    struct store_item expected = item_of_place(fetch->place);
    journal_enter(journal);
    struct error *error = fetch->watch->spoiled ? moving(fetch) : NULL;
    if (!error && stamp_is_coarse(&expected.stamp) && store_same_file(&expected, found))
        refine_stamp(fetch->content, fetch->place, found);
    TRY(journal_leave(journal, error));
    return fetch->place->kind != PLACE_FILE || is_same_unhashed(fetch->place, found)
               ? NULL
               : changed(fetch);
}

static void record_hashes(struct content *content, int64_t id, const struct hasher *hasher,
                          GBytes *sums)
{
    struct sha256 sha256 = hasher_sha256(hasher);
    journal_enter(content->journal);
    version_set_hashes(content->journal, id, &sha256, sums);
    g_autoptr(GPtrArray) places = places_of_version(content->journal, id);
    FOR_EACH(struct place, place, places)
        if (place->ino)
            dirty_mark(content->journal, place->ino);
    log_error(LOG_WARNING, journal_leave(content->journal, NULL));
}

/* Hashes the blocks that are next in order. One thread at a time does it, under the lock. */
static void learn_hashes(struct fetch *fetch)
{
    struct content *content = fetch->content;
    struct cached *cached = fetch->blob->cached;
    if (!cached->learning || cached->hashing)
        return;
    cached->hashing = true;
    int64_t index, count = block_count(cached->size);
    while ((index = block_count(hasher_size(cached->learning))) < count &&
           cached->blocks[index].state >= BLOCK_FRESH && fetch->buffer) {
        size_t length = block_length(cached->size, index);
        const char *data = cached->blocks[index].data;
        cached->blocks[index].readers++;
        pthread_mutex_unlock(&content->lock);
        AUTO_ERROR *error =
            data ? NULL : io_read_at(fetch->blob->fd, fetch->buffer, length, index * BLOCK_SIZE);
        if (!error)
            hasher_add(cached->learning, data ? data : fetch->buffer, length);
        pthread_mutex_lock(&content->lock);
        cached->blocks[index].readers--;
        if (error)
            break;
        cached->hashed = index + 1;
        passing_advance(content, fetch->blob);
    }
    cached->hashing = false;
    if (index < count)
        return;
    g_autoptr(hasher_t) hasher = g_steal_pointer(&cached->learning);
    cached->sums = hasher_sums(hasher);
    pthread_mutex_unlock(&content->lock);
    record_hashes(content, fetch->blob->id, hasher, cached->sums);
    pthread_mutex_lock(&content->lock);
}

/* Needs the content's lock. */
static void announce_block(struct fetch *fetch)
{
    fetch->blob->cached->blocks[fetch->next].reached = 0;
    fetch->blob->cached->blocks[fetch->next++].state = BLOCK_FRESH;
    fetch->filled = 0;
    pthread_cond_broadcast(&fetch->content->changed);
    learn_hashes(fetch);
}

static bool let_pass(struct fetch *fetch)
{
    LOCKED(&fetch->content->lock);
    if (!passing_take(fetch->content, fetch->blob, fetch->next, fetch->buffer))
        return false;
    fetch->buffer = g_malloc(BLOCK_SIZE);
    announce_block(fetch);
    return true;
}

static struct error *store_block(struct fetch *fetch)
{
    struct content *content = fetch->content;
    int64_t length = (int64_t)fetch->filled;
    if (fetch->sums && !block_matches(fetch->sums, fetch->next, fetch->buffer, length))
        return error_new(ERROR_DAMAGED,
                         "the block at byte %" PRId64 " of %s on the store fails its checksum",
                         fetch->next * BLOCK_SIZE, fetch->place->path);
    if (let_pass(fetch))
        return NULL;
    if (space_take(content, fetch->blob, length, fetch->next == fetch->awaited) != ROOM_FOUND)
        return error_new(ERROR_DISK_FULL, "there is no room in the cache");
    struct error *error =
        io_write_at(fetch->blob->fd, fetch->buffer, length, fetch->next * BLOCK_SIZE);
    LOCKED(&content->lock);
    if (error) {
        blob_count(content, fetch->blob, -length);
        return error;
    }
    announce_block(fetch);
    return NULL;
}

static int64_t arriving_block(const struct fetch *fetch)
{
    return fetch->next + fetch->held.length;
}

/* Stores the blocks that are held, or drops them if the file may have changed under them. It was
 * `found` after they had arrived. */
static struct error *release_held(struct fetch *fetch, const struct store_item *found)
{
    struct error *error = confirm_source(fetch, found);
    while (!error && fetch->held.length) {
        g_free(fetch->buffer);
        fetch->buffer = g_queue_pop_head(&fetch->held);
        fetch->filled = block_length(fetch->blob->cached->size, fetch->next);
        error = store_block(fetch);
    }
    g_queue_clear_full(&fetch->held, g_free);
    return error;
}

static struct error *look_after_download(struct fetch *fetch)
{
    struct store *store = fetch->content->store;
    struct store_item found;
    if (fetch->held.length == 0)
        return NULL;
    if (fetch->needs_second_read)
        TRY(steady_read_again(store, fetch->key, fetch->held.head->data, fetch->place->size));
    TRY(store_look(store, fetch->key, &found));
    return release_held(fetch, &found);
}

/* The server may allow no second connection. Then the download must end, and free its own. */
static struct error *look_during_flow(struct fetch *fetch)
{
    struct store_item found;
    fetch->look = steady_look_begin(fetch->content->store, fetch->key);
    if (!steady_look_await(fetch->look, LOOK_PATIENCE)) {
        fetch->blob->cached->cannot_flow = true;
        return error_new(ERROR_RETRYABLE, "there is no connection to check %s", fetch->key);
    }
    TRY(steady_look_end(g_steal_pointer(&fetch->look), &found));
    return release_held(fetch, &found);
}

static struct error *hold_block(struct fetch *fetch)
{
    g_queue_push_tail(&fetch->held, fetch->buffer);
    fetch->buffer = g_malloc(block_length(fetch->blob->cached->size, 0));
    fetch->filled = 0;
    bool is_due = fetch->held.length >= MOST_HELD || arriving_block(fetch) == fetch->end;
    return fetch->last_end && is_due ? look_during_flow(fetch) : NULL;
}

/* Claims the blocks that the reader's window has come to. With none left, waits for that. */
static void flow_on(struct fetch *fetch)
{
    struct content *content = fetch->content;
    struct cached *cached = fetch->blob->cached;
    int64_t deadline = clock_steady() + FLOW_PATIENCE;
    LOCKED(&content->lock);
    while (fetch->end < fetch->last_end && cached->blocks[fetch->end].state == BLOCK_ABSENT &&
           cached->last_block <= fetch->end) {
        if (fetch->end <= cached->last_block + cached->window)
            cached->blocks[fetch->end++].state = BLOCK_COMING;
        else if (fetch->next < fetch->end ||
                 !clock_wait(&content->changed, &content->lock, deadline))
            break;
        cached->flow_end = fetch->end;
    }
}

static struct error *receive(void *context, const void *data, size_t size)
{
    struct fetch *fetch = context;
    struct cached *cached = fetch->blob->cached;
    if (!fetch->sums && !fetch->confirmed)
        TRY(confirm_source(fetch, &fetch->seen));
    fetch->confirmed = true;
    while (size > 0 && arriving_block(fetch) < fetch->end) {
        struct block *block = &cached->blocks[arriving_block(fetch)];
        size_t whole = block_length(cached->size, arriving_block(fetch));
        size_t length = MIN(size, whole - fetch->filled);
        memcpy(fetch->buffer + fetch->filled, data, length);
        fetch->filled += length;
        data = (const char *)data + length;
        size -= length;
        if (fetch->filled > block->reached) {
            block->reached = fetch->filled;
            cached->progress = clock_steady();
        }
        if (fetch->filled < whole)
            continue;
        TRY(fetch->needs_look ? hold_block(fetch) : store_block(fetch));
        if (fetch->last_end)
            flow_on(fetch);
    }
    return fetch->last_end && size > 0 ? error_plain(ERROR_CANCELLED) : NULL;
}

static struct error *download(struct fetch *fetch, const char *key)
{
    struct store *store = fetch->content->store;
    int64_t start = fetch->next * BLOCK_SIZE;
    int64_t size = MIN(fetch->end * BLOCK_SIZE, fetch->blob->cached->size) - start;
    fetch->filled = 0;
    fetch->confirmed = false;
    fetch->key = key;
    fetch->needs_look = !fetch->sums && steady_may_be_rewritten(store, fetch->place);
    fetch->needs_second_read =
        fetch->needs_look && !steady_await(store, fetch->place, fetch->blob->cached);
    AUTO_ERROR *error =
        store->ops->get(store, key, fetch->place->pack_offset + start, fetch->last_end ? -1 : size,
                        &(struct store_sink){receive, fetch}, fetch->sums ? NULL : &fetch->seen);
    if (fetch->look)
        error_free(steady_look_end(g_steal_pointer(&fetch->look), &(struct store_item){0}));
    struct error *unconfirmed = look_after_download(fetch);
    g_queue_clear_full(&fetch->held, g_free);
    TRY(unconfirmed);
    if (fetch->next == fetch->end)
        return NULL;
    return error ? g_steal_pointer(&error)
                 : error_new(ERROR_DAMAGED, "%s on the store is cut short", key);
}

/* Where the store tells no times, no listing would ever question the stamp. */
static struct error *disprove_stamp(const struct fetch *fetch)
{
    struct journal *journal = fetch->content->journal;
    journal_enter(journal);
    if (fetch->sums && !fetch->watch->spoiled)
        place_refine_stamp(journal, fetch->place, STAMP_DISPROVEN);
    return journal_leave(journal, NULL) ?: changed(fetch);
}

/* Wrong bytes under a proven stamp are damage; under any other they are somebody's change. */
static struct error *download_checked(struct fetch *fetch, const char *key)
{
    struct error *error = download(fetch, key);
    if (!error_is(error, ERROR_DAMAGED))
        return error;
    error_free(error);
    AUTO_ERROR *damage = download(fetch, key);
    if (!error_is(damage, ERROR_DAMAGED) || fetch->place->kind != PLACE_FILE)
        return g_steal_pointer(&damage);
    struct store_item found, expected = item_of_place(fetch->place);
    TRY(store_look(fetch->content->store, key, &found));
    /* Nobody else writes in staging, and a spilled piece grows by our own appends. It is the only
     * copy and the damage may be the connection's, so it must not be given up. */
    if (path_within(key, STORE_STAGE) && found.size >= expected.size)
        return g_steal_pointer(&damage);
    if (stamp_may_hide_change(fetch->content->store, fetch->place, &found))
        return disprove_stamp(fetch);
    return store_same_file(&found, &expected) ? g_steal_pointer(&damage) : changed(fetch);
}

static bool is_misplaced(const struct error *error)
{
    return error_is(error, ERROR_ABSENT) || error_is(error, ERROR_CONFLICT);
}

/* The names that the content has in turn, while a writer runs the steps that a follower expects. */
static GPtrArray *possible_keys(const struct content *content, const struct place *place)
{
    GPtrArray *keys = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(keys, place_key(place));
    if (!content->expected_steps || place->kind != PLACE_FILE)
        return keys;
    FOR_EACH(struct step, step, content->expected_steps) {
        const char *key = keys->pdata[keys->len - 1];
        if (step->from && step->to && path_within(key, step->from->path))
            g_ptr_array_add(keys, g_strconcat(step->to, key + strlen(step->from->path), NULL));
    }
    return keys;
}

/* Tries the version's place of the given rank. Sets *last unless there are more. */
static struct error *try_place(struct fetch *fetch, unsigned rank, bool *last)
{
    struct content *content = fetch->content;
    journal_enter(content->journal);
    g_autoptr(GPtrArray) places = places_with_content(content->journal, fetch->blob->id);
    fetch->place = rank < places->len ? places->pdata[rank] : NULL;
    *last = rank + 1 >= places->len;
    if (!fetch->place || fetch->place->kind == PLACE_UPLOAD)
        return journal_leave(content->journal,
                             error_new(ERROR_ABSENT, "its content is not on the store"));
    g_autoptr(GPtrArray) keys = possible_keys(content, fetch->place);
    bool following = content->expected_steps != NULL;
    fetch->watch = place_watch_begin(content->journal, fetch->place->path);
    fetch->watch->spoiled &= !following;
    struct error *error = journal_leave(content->journal, NULL);
    for (unsigned i = 0; i < keys->len && (i == 0 ? !error : is_misplaced(error)); i++) {
        error_free(error);
        error = download_checked(fetch, keys->pdata[i]);
    }
    journal_enter(content->journal);
    if (fetch->watch->spoiled && (is_misplaced(error) || error_is(error, ERROR_DAMAGED))) {
        error_free(error);
        error = moving(fetch);
    }
    place_watch_end(content->journal, fetch->watch);
    return journal_leave(content->journal, error);
}

static struct error *try_places(struct fetch *fetch)
{
    struct error *error = NULL;
    bool last = false;
    for (unsigned rank = 0; !last && fetch->next < fetch->end; rank++) {
        struct error *latest = try_place(fetch, rank, &last);
        /* The content is not gone while one of its places may yet answer. */
        error = is_misplaced(error) && error_is(latest, ERROR_RETRYABLE)
                    ? error_first(latest, error)
                    : error_first(error, latest);
    }
    if (fetch->next < fetch->end)
        return error;
    error_free(error);
    return NULL;
}

static void report_damage(struct fetch *fetch, const struct error *error)
{
    struct journal *journal = fetch->content->journal;
    if (atomic_exchange(&fetch->blob->cached->damage_reported, true))
        return;
    journal_enter(journal);
    g_autoptr(GPtrArray) places = places_of_version(journal, fetch->blob->id);
    g_autofree char *path =
        places->len ? tree_path(journal, ((struct place *)places->pdata[0])->ino) : NULL;
    event_notice(journal, "damage", path ? path : "", "%s; restore the file from another copy",
                 error->message);
    log_error(LOG_WARNING, journal_leave(journal, NULL));
}

static struct error *fetch_blocks(struct fetch *fetch)
{
    const struct content *content = fetch->content;
    struct error *error = try_places(fetch);
    if ((is_misplaced(error) || error_is(error, ERROR_DAMAGED)) && content->hooks.misplaced) {
        error_free(error);
        error = content->hooks.misplaced(content->hooks.context);
        if (error) {
            error_recode(error, ERROR_RETRYABLE);
            return error;
        }
        /* A follower has caught up, or the store's disk may just have come back. */
        error = try_places(fetch);
    }
    if (is_misplaced(error))
        error_recode(error, content->options.refuse_outside ? ERROR_DAMAGED : ERROR_SOURCE_CHANGED);
    if (error_is(error, ERROR_DAMAGED))
        report_damage(fetch, error);
    return error;
}

static void run_fetch(void *argument)
{
    g_autofree struct fetch *fetch = argument;
    struct cached *cached = fetch->blob->cached;
    fetch->buffer = g_malloc(block_length(cached->size, 0));
    struct error *error = fetch_blocks(fetch);
    g_free(fetch->buffer);
    LOCKED(&fetch->content->lock);
    for (; fetch->next < fetch->end; fetch->next++)
        cached->blocks[fetch->next].state = BLOCK_ABSENT;
    if (fetch->last_end) {
        cached->flow_end = 0;
        fetch->content->flows--;
    }
    if (error) {
        error_free(cached->failure);
        cached->failure = error;
        cached->failures++;
    }
    g_bytes_unref(fetch->sums);
    blob_release(fetch->content, fetch->blob);
    pthread_cond_broadcast(&fetch->content->changed);
}

static int64_t start(struct content *content, struct blob *blob, int64_t first, int64_t count,
                     bool urgent, int64_t last_end)
{
    struct cached *cached = blob->cached;
    int64_t end = first, limit = MIN(first + count, block_count(cached->size));
    while (end < limit && cached->blocks[end].state == BLOCK_ABSENT)
        cached->blocks[end++].state = BLOCK_COMING;
    if (end == first)
        return 0;
    blob->users++;
    struct fetch *fetch = g_new(struct fetch, 1);
    *fetch = (struct fetch){.content = content,
                            .blob = blob,
                            .next = first,
                            .end = end,
                            .awaited = urgent ? first : -1,
                            .last_end = last_end,
                            .sums = cached->sums ? g_bytes_ref(cached->sums) : NULL};
    pool_submit(content->fetchers, run_fetch, fetch, urgent);
    return end - first;
}

int64_t fetch_start(struct content *content, struct blob *blob, int64_t first, int64_t count,
                    bool urgent)
{
    bool holds = !blob->cached->sums && !store_has(content->store, STORE_OBJECTS);
    return start(content, blob, first, holds ? MIN(count, MOST_HELD) : count, urgent, 0);
}

bool fetch_start_flow(struct content *content, struct blob *blob, int64_t first)
{
    struct cached *cached = blob->cached;
    if (!store_has(content->store, STORE_READS_TO_END) || cached->flow_end || cached->cannot_flow ||
        content->flows >= content->store->connections / CONNECTIONS_PER_FLOW)
        return false;
    content->flows++;
    cached->flow_end =
        first + start(content, blob, first, cached->last_block + cached->window - first, true,
                      MIN(first + LONGEST_FLOW, block_count(cached->size)));
    return true;
}
