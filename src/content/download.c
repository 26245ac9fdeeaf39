#include "content/download.h"

#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/path.h"
#include "base/pool.h"
#include "base/scope.h"
#include "journal/attic.h"
#include "journal/backlog.h"
#include "journal/notices.h"
#include "journal/tree.h"
#include "store/clock.h"
#include "store/stamp.h"

#define LOOK_PATIENCE (2 * SECOND)
#define SHORT_WAIT (2 * FINE_TICK)

struct fetch {
    struct journal *journal;
    struct store *store;
    struct cached cached;
    struct claim *claim;
    GBytes *sums;
    char *buffer;
    size_t filled;
    GQueue held; /* whole blocks from the claim's next on, which nobody may see yet */

    /* Of the running request. */
    const char *key;
    struct place *place;
    struct place_watch *watch;
    bool is_awaited; /* the commit that a follower expects changes this path */
    struct store_item seen;
    bool confirmed;
    bool needs_look, needs_second_read;

    /* A look has a thread of its own, since the download holds a connection and cannot wait long.
     */
    struct pool *looker;
    struct wakeup answered;
    struct store_item found;
    struct error *look_error;
};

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
static void refine_stamp(const struct fetch *fetch, const struct store_item *found)
{
    struct journal *journal = fetch->journal;
    struct place *place = fetch->place;
    g_autoptr(place_t) now = place_get(journal, place->path);
    if (!now || now->version != place->version)
        return;
    struct stamp known = stamp_of_text(now->stamp);
    bool is_first = stamp_is_coarse(&known) && !stamp_is_coarse(&found->stamp);
    g_free(place->stamp);
    place->stamp =
        is_first ? stamp_to_text(found, stamp_tick(fetch->store, found)) : g_strdup(now->stamp);
    if (is_first)
        place_refine_stamp(journal, place, place->stamp);
}

/* Without checksums, only the stamp and the watch tell that these are the right bytes. */
static struct error *confirm_source(struct fetch *fetch, const struct store_item *found)
{
    struct journal *journal = fetch->journal;
    struct store_item expected = item_of_place(fetch->place);
    journal_enter_briefly(journal);
    struct error *error = fetch->watch->spoiled ? moving(fetch) : NULL;
    if (!error && stamp_is_coarse(&expected.stamp) && store_same_file(&expected, found))
        refine_stamp(fetch, found);
    TRY(journal_leave(journal, error));
    return fetch->place->kind != PLACE_FILE || is_same_unhashed(fetch->place, found)
               ? NULL
               : changed(fetch);
}

static void learn_hashes(const struct fetch *fetch)
{
    g_autoptr(hasher_t) hasher = blocks_hash(fetch->cached.blocks, fetch->cached.fd);
    if (!hasher)
        return;
    struct sha256 sha256 = hasher_sha256(hasher);
    g_autoptr(GBytes) sums = hasher_sums(hasher);
    journal_enter_briefly(fetch->journal);
    version_set_hashes(fetch->journal, fetch->cached.version, &sha256, sums);
    g_autoptr(GPtrArray) places = places_of_version(fetch->journal, fetch->cached.version);
    FOR_EACH(struct place, place, places)
        if (place->ino)
            dirty_mark(fetch->journal, place->ino);
    log_error(LOG_WARNING, journal_leave(fetch->journal, NULL));
}

static struct error *store_block(struct fetch *fetch)
{
    int64_t index = fetch->claim->next;
    if (fetch->sums && !block_matches(fetch->sums, index, fetch->buffer, fetch->filled))
        return error_new(ERROR_DAMAGED,
                         "the block at byte %" PRId64 " of %s on the store fails its checksum",
                         index * BLOCK_SIZE, fetch->place->path);
    TRY(cache_put_block(fetch->cached.file, index, &fetch->buffer));
    fetch->buffer = fetch->buffer ?: g_malloc(BLOCK_SIZE);
    fetch->filled = 0;
    fetch->claim->next++;
    learn_hashes(fetch);
    return NULL;
}

static int64_t arriving_block(const struct fetch *fetch)
{
    return fetch->claim->next + fetch->held.length;
}

/* Stores the blocks that are held, or drops them if the file may have changed under them. It was
 * `found` after they had arrived. */
static struct error *release_held(struct fetch *fetch, const struct store_item *found)
{
    struct error *error = confirm_source(fetch, found);
    while (!error && fetch->held.length) {
        g_free(fetch->buffer);
        fetch->buffer = g_queue_pop_head(&fetch->held);
        fetch->filled = block_length(fetch->cached.size, fetch->claim->next);
        error = store_block(fetch);
    }
    g_queue_clear_full(&fetch->held, g_free);
    return error;
}

static struct error *look_after_download(struct fetch *fetch)
{
    struct store_item found;
    if (fetch->held.length == 0)
        return NULL;
    if (fetch->needs_second_read) {
        g_autoptr(GBytes) first = g_bytes_new_static(fetch->held.head->data, fetch->place->size);
        g_autoptr(GBytes) second = NULL;
        TRY(store_get_bytes(fetch->store, fetch->key, fetch->place->size, &second));
        if (!g_bytes_equal(first, second))
            return error_new(ERROR_RETRYABLE, "%s is being written on the store", fetch->key);
    }
    TRY(store_look(fetch->store, fetch->key, &found));
    return release_held(fetch, &found);
}

static void run_look(void *argument)
{
    struct fetch *fetch = argument;
    fetch->look_error = store_look(fetch->store, fetch->key, &fetch->found);
    wakeup_signal(&fetch->answered);
}

static struct error *end_look(struct fetch *fetch)
{
    g_clear_pointer(&fetch->looker, pool_free);
    return g_steal_pointer(&fetch->look_error);
}

/* The server may allow no second connection. Then the download must end, and free its own. */
static struct error *look_during_download(struct fetch *fetch)
{
    fetch->answered = (struct wakeup)WAKEUP_INITIALIZER;
    fetch->looker = pool_new(1);
    pool_submit(fetch->looker, run_look, fetch, false);
    if (!wakeup_wait(&fetch->answered, clock_steady() + LOOK_PATIENCE)) {
        blocks_learn(fetch->cached.blocks, FACT_NO_SECOND_CONNECTION);
        return error_new(ERROR_RETRYABLE, "there is no connection to check %s", fetch->key);
    }
    return end_look(fetch) ?: release_held(fetch, &fetch->found);
}

static struct error *hold_block(struct fetch *fetch)
{
    g_queue_push_tail(&fetch->held, fetch->buffer);
    fetch->buffer = g_malloc(block_length(fetch->cached.size, 0));
    fetch->filled = 0;
    bool is_due = fetch->held.length >= MOST_HELD || arriving_block(fetch) == fetch->claim->end;
    return fetch->claim->last_end && is_due ? look_during_download(fetch) : NULL;
}

static struct error *receive(void *context, const void *data, size_t size)
{
    struct fetch *fetch = context;
    if (!fetch->sums && !fetch->confirmed)
        TRY(confirm_source(fetch, &fetch->seen));
    fetch->confirmed = true;
    while (size > 0 && arriving_block(fetch) < fetch->claim->end) {
        size_t whole = block_length(fetch->cached.size, arriving_block(fetch));
        size_t length = MIN(size, whole - fetch->filled);
        memcpy(fetch->buffer + fetch->filled, data, length);
        fetch->filled += length;
        data = (const char *)data + length;
        size -= length;
        blocks_note_reached(fetch->cached.blocks, arriving_block(fetch), fetch->filled);
        if (fetch->filled < whole)
            continue;
        TRY(fetch->needs_look ? hold_block(fetch) : store_block(fetch));
        if (fetch->claim->last_end)
            blocks_extend_claim(fetch->cached.blocks, fetch->claim);
    }
    return fetch->claim->last_end && size > 0 ? error_plain(ERROR_CANCELLED) : NULL;
}

/* A look shows a rewrite in place by its new stamp, but only once the tick of the old one is over.
 * A file of one block does not wait long for that: the result is false, and it is read twice. */
static bool await_tick(struct store *store, const struct place *place, struct blocks *blocks)
{
    struct store_item item = item_of_place(place);
    int64_t rest =
        blocks_know(blocks, FACT_STAMP_RESTED) ? 0 : stamp_time_to_rest(store, &item, place->noted);
    if (blocks_size(blocks) <= BLOCK_SIZE &&
        (rest > SHORT_WAIT || stamp_tick(store, &item) == TICK_UNKNOWN))
        return false;
    for (int64_t end = clock_steady() + rest;
         rest > 0 && !blocks_know(blocks, FACT_STAMP_RESTED) && !store->cancelled;
         rest = end - clock_steady()) {
        blocks_note_progress(blocks);
        clock_sleep(MIN(rest, SHORT_WAIT));
    }
    blocks_learn(blocks, FACT_STAMP_RESTED);
    return true;
}

static struct error *download(struct fetch *fetch, const char *key)
{
    struct store *store = fetch->store;
    int64_t start = fetch->claim->next * BLOCK_SIZE;
    int64_t size = MIN(fetch->claim->end * BLOCK_SIZE, fetch->cached.size) - start;
    fetch->filled = 0;
    fetch->confirmed = false;
    fetch->key = key;
    /* One download of an object is of one version, and nobody else writes below STORE_META. */
    fetch->needs_look = !fetch->sums &&
                        store_has(store, STORE_DIRECTORIES | STORE_WRITES_IN_PLACE) &&
                        !path_within(fetch->place->path, STORE_META);
    fetch->needs_second_read =
        fetch->needs_look && !await_tick(store, fetch->place, fetch->cached.blocks);
    AUTO_ERROR *error = store->ops->get(
        store, key, fetch->place->pack_offset + start, fetch->claim->last_end ? -1 : size,
        &(struct store_sink){receive, fetch}, fetch->sums ? NULL : &fetch->seen);
    error_free(end_look(fetch));
    struct error *unconfirmed = look_after_download(fetch);
    g_queue_clear_full(&fetch->held, g_free);
    TRY(unconfirmed);
    if (fetch->claim->next == fetch->claim->end)
        return NULL;
    return error ? g_steal_pointer(&error)
                 : error_new(ERROR_DAMAGED, "%s on the store is cut short", key);
}

/* Where the store tells no times, no listing would ever question the stamp. */
static struct error *disprove_stamp(const struct fetch *fetch)
{
    struct journal *journal = fetch->journal;
    journal_enter_briefly(journal);
    if (fetch->sums && !fetch->watch->spoiled)
        place_refine_stamp(journal, fetch->place, STAMP_DISPROVEN);
    return journal_leave(journal, NULL) ?: changed(fetch);
}

/* Wrong bytes under a proven stamp are damage; under any other they are somebody's change. But the
 * writer may give a file's successor the same stamp. */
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
    TRY(store_look(fetch->store, key, &found));
    /* Nobody else writes in staging, and a spilled piece grows by our own appends. It is the only
     * copy and the damage may be the connection's, so it must not be given up. */
    if (path_within(key, STORE_STAGE) && found.size >= expected.size)
        return g_steal_pointer(&damage);
    if (stamp_may_hide_change(fetch->store, fetch->place, &found))
        return disprove_stamp(fetch);
    bool is_same = store_same_file(&found, &expected) && !fetch->is_awaited;
    return is_same ? g_steal_pointer(&damage) : changed(fetch);
}

static bool is_misplaced(const struct error *error)
{
    return error_is(error, ERROR_ABSENT) || error_is(error, ERROR_CONFLICT);
}

/* The names that the content has in turn, while a writer runs the steps that a follower expects. */
static GPtrArray *possible_keys(const GPtrArray *expected, const struct place *place)
{
    GPtrArray *keys = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(keys, place_key(place));
    if (!expected || place->kind != PLACE_FILE)
        return keys;
    FOR_EACH(struct step, step, expected) {
        const char *key = keys->pdata[keys->len - 1];
        if (step->from && step->to && path_within(key, step->from->path))
            g_ptr_array_add(keys, g_strconcat(step->to, key + strlen(step->from->path), NULL));
    }
    return keys;
}

/* Tries the version's place of the given rank. Sets *last unless there are more. */
static struct error *try_place(struct fetch *fetch, unsigned rank, bool *last)
{
    g_autoptr(GPtrArray) expected = remote_expected_steps(fetch->cached.content->remote);
    journal_enter_briefly(fetch->journal);
    g_autoptr(GPtrArray) places = places_with_content(fetch->journal, fetch->cached.version);
    fetch->place = rank < places->len ? places->pdata[rank] : NULL;
    *last = rank + 1 >= places->len;
    if (!fetch->place || fetch->place->kind == PLACE_UPLOAD)
        return journal_leave(fetch->journal,
                             error_new(ERROR_ABSENT, "its content is not on the store"));
    g_autoptr(GPtrArray) keys = possible_keys(expected, fetch->place);
    fetch->watch = place_watch_begin(fetch->journal, fetch->place->path);
    fetch->is_awaited = expected && fetch->watch->spoiled;
    fetch->watch->spoiled &= !expected;
    struct error *error = journal_leave(fetch->journal, NULL);
    for (unsigned i = 0; i < keys->len && (i == 0 ? !error : is_misplaced(error)); i++) {
        error_free(error);
        error = download_checked(fetch, keys->pdata[i]);
    }
    journal_enter_briefly(fetch->journal);
    if (fetch->watch->spoiled && (is_misplaced(error) || error_is(error, ERROR_DAMAGED))) {
        error_free(error);
        error = moving(fetch);
    }
    place_watch_end(fetch->journal, fetch->watch);
    return journal_leave(fetch->journal, error);
}

static struct error *try_places(struct fetch *fetch)
{
    struct error *error = NULL;
    bool last = false;
    for (unsigned rank = 0; !last && fetch->claim->next < fetch->claim->end; rank++) {
        struct error *latest = try_place(fetch, rank, &last);
        /* The content is not gone while one of its places may yet answer. */
        error = is_misplaced(error) && error_is(latest, ERROR_RETRYABLE)
                    ? error_first(latest, error)
                    : error_first(error, latest);
    }
    if (fetch->claim->next < fetch->claim->end)
        return error;
    error_free(error);
    return NULL;
}

static void report_damage(struct fetch *fetch, const struct error *error)
{
    struct journal *journal = fetch->journal;
    if (blocks_learn(fetch->cached.blocks, FACT_DAMAGE_REPORTED))
        return;
    journal_enter_briefly(journal);
    g_autoptr(GPtrArray) places = places_of_version(journal, fetch->cached.version);
    g_autofree char *path =
        places->len ? tree_path(journal, ((struct place *)places->pdata[0])->ino) : NULL;
    notice_add(journal, "damage", 0, path ?: "", "%s; restore the file from another copy",
               error->message);
    log_error(LOG_WARNING, journal_leave(journal, NULL));
}

/* To a follower, what its writer has replaced is no outside change. */
static bool is_refused(const struct fetch *fetch)
{
    const struct content *content = fetch->cached.content;
    if (!content->options.refuse_outside || !content->options.following)
        return content->options.refuse_outside;
    g_autoptr(GPtrArray) expected = remote_expected_steps(content->remote);
    journal_enter_briefly(fetch->journal);
    bool has_place = version_has_place(fetch->journal, fetch->cached.version);
    log_error(LOG_WARNING, journal_leave(fetch->journal, NULL));
    return has_place && !expected;
}

static struct error *fetch_blocks(struct fetch *fetch)
{
    struct error *error = try_places(fetch);
    if (is_misplaced(error) || error_is(error, ERROR_DAMAGED)) {
        error_free(error);
        error = remote_confirm_volume(fetch->cached.content->remote, false);
        if (error)
            return error_recode(error, ERROR_RETRYABLE);
        /* A follower has caught up, or the store's disk may just have come back. */
        error = try_places(fetch);
    }
    if (is_misplaced(error))
        error_recode(error, is_refused(fetch) ? ERROR_DAMAGED : ERROR_SOURCE_CHANGED);
    if (error_is(error, ERROR_DAMAGED))
        report_damage(fetch, error);
    return error;
}

struct error *download_run(struct download *download)
{
    struct cached cached = download->cached;
    g_autoptr(GBytes) sums = blocks_sums(cached.blocks);
    struct fetch fetch = {cached.content->journal,
                          cached.content->store,
                          cached,
                          &download->claim,
                          sums,
                          .buffer = g_malloc(block_length(cached.size, 0))};
    struct error *error = fetch_blocks(&fetch);
    g_free(fetch.buffer);
    return error;
}
