#include "fs/presence.h"

#include "base/scope.h"
#include "remote/commit_state.h"
#include "remote/records.h"
#include "store/stamp.h"

/* A commit that is so much later than a file's last change has brought all that was written in the
 * same second. */
#define SETTLING_TIME (300 * SECOND)

struct presence {
    struct content *content;
    atomic_bool has_whole_seconds;
};

struct inquiry {
    struct store *store;
    const char *key;
    int64_t next_commit;
    struct store_item found;
    bool needs_log, has_next_commit;
};

enum question { ASK_FILE, ASK_LOG, QUESTIONS };

struct presence *presence_new(struct content *content)
{
    return NEW(struct presence, .content = content);
}

void presence_free(struct presence *self)
{
    g_free(self);
}

static struct error *ask(void *context, size_t question)
{
    struct inquiry *inquiry = context;
    return question == ASK_FILE
               ? store_look(inquiry->store, inquiry->key, &inquiry->found)
               : records_has(inquiry->store, inquiry->next_commit, &inquiry->has_next_commit);
}

/* Where the log will probably be needed, it is asked at once, which saves a round trip. */
static struct error *inquire(struct presence *self, struct inquiry *inquiry, bool is_settled)
{
    bool asks_both = !is_settled && self->has_whole_seconds;
    TRY(asks_both ? pool_for(self->content->remote->workers, QUESTIONS, ask, inquiry)
                  : ask(inquiry, ASK_FILE));
    if (inquiry->found.type != STORE_FILE || store_has(inquiry->store, STORE_OBJECTS))
        return NULL;
    bool is_whole = inquiry->found.mtime % SECOND == 0;
    self->has_whole_seconds = is_whole;
    inquiry->needs_log = is_whole && !is_settled;
    return inquiry->needs_log && !asks_both ? ask(inquiry, ASK_LOG) : NULL;
}

/* The version may only have moved. */
static struct error *check_elsewhere(struct content *content, const struct place *place)
{
    return content_begin_reading(content, place->version, REACH_FIRST_BLOCK);
}

/* The commit may never be done, so a download is better than a wait for that. */
static struct error *check_by_hash(struct content *content, const struct place *place)
{
    enum content_location location;
    TRY(content_begin_reading(content, place->version, REACH_WHOLE));
    TRY(content_locate(content, place->version, &location));
    return location == CONTENT_CACHED ? NULL : error_plain(ERROR_SOURCE_CHANGED);
}

/* Another thread may have caught up since the place was read, too. */
static struct error *check_by_mirror(struct content *content, const struct place *place)
{
    struct journal *journal = content->journal;
    journal_enter_briefly(journal);
    g_autoptr(place_t) now = place_get(journal, place->path);
    struct place_watch *watch = place_watch_begin(journal, place->path);
    bool is_busy = watch->spoiled;
    place_watch_end(journal, watch);
    TRY(journal_leave(journal, NULL));
    if (!now)
        return check_elsewhere(content, place);
    if (now->version != place->version)
        return error_plain(ERROR_SOURCE_CHANGED);
    return is_busy ? check_by_hash(content, place) : NULL;
}

struct error *presence_check(struct presence *self, const struct place *place, int64_t changed)
{
    struct content *content = self->content;
    enum content_location location;
    struct record_head head;
    TRY(content_locate(content, place->version, &location));
    if (location == CONTENT_CACHED)
        return NULL;
    TRY(commit_read_head(content->journal, 0, &head));
    struct inquiry inquiry = {content->store, place->path, .next_commit = head.number + 1};
    struct store_item expected = item_of_place(place);
    bool is_settled = changed < head.time - SETTLING_TIME && !stamp_is_unproven(place->stamp);
    TRY(inquire(self, &inquiry, is_settled));
    if (inquiry.found.type == STORE_NOTHING)
        return check_elsewhere(content, place);
    if (!store_same_file(&expected, &inquiry.found))
        return error_plain(ERROR_SOURCE_CHANGED);
    if (!inquiry.needs_log)
        return NULL;
    if (inquiry.has_next_commit)
        TRY(remote_catch_up(content->remote, false));
    return check_by_mirror(content, place);
}
