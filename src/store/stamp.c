#include "store/stamp.h"

#include <string.h>

#include "store/clock.h"

/* A time that is further ahead of both clocks was chosen. */
#define MOST_BACKDATING (10 * SECOND)
/* A write sets the time first, and then copies its bytes, at no less than 100 MB/s. */
#define NANOSECONDS_PER_BYTE 10
#define LONGEST_WRITE (2 * SECOND)
/* More than any time zone. */
#define MOST_SKEW (16 * 3600 * SECOND)

static bool tells_nothing(const struct store_item *item)
{
    return g_str_equal(item->stamp.text, "*");
}

/* FAT has only even seconds, and may lie below any server. */
static int64_t tick_length(const struct store *store, int64_t mtime)
{
    if (mtime % SECOND)
        return FINE_TICK;
    if (store->clock.tick == FINE_TICK) /* a WebDAV server shows only seconds all the same */
        return store_has(store, STORE_SETS_TIME) ? FINE_TICK : SECOND + FINE_TICK;
    return store->clock.tick || mtime / SECOND % 2 ? SECOND : LONGEST_TICK;
}

static enum tick tick_at(const struct store *store, int64_t mtime, struct store_time now)
{
    int64_t length = tick_length(store, mtime);
    if (mtime <= now.earliest - length)
        return TICK_OVER;
    return mtime > now.latest + length ? TICK_AHEAD : TICK_RUNNING;
}

enum tick stamp_tick(struct store *store, const struct store_item *item)
{
    /* An object's ETag changes with every write. */
    if (item->type != STORE_FILE || store_has(store, STORE_OBJECTS))
        return TICK_OVER;
    if (tells_nothing(item))
        return TICK_UNKNOWN;
    if (!stamp_is_coarse(&item->stamp) && item->mtime / SECOND % 2)
        atomic_compare_exchange_strong(&store->clock.tick, &(long long){0}, SECOND);
    return tick_at(store, item->mtime, store_clock_now(store));
}

/* A mount that writes nothing cannot read the store's clock, which may be hours from its own. */
static int64_t rest_without_clock(const struct store *store, int64_t mtime, int64_t noted)
{
    int64_t now = clock_wall(), length = tick_length(store, mtime);
    if (store_clock_is_known(store) || mtime < now - MOST_SKEW || mtime > now + MOST_SKEW)
        return 0;
    return CLAMP(noted + length - now, 0, length);
}

int64_t stamp_time_to_rest(struct store *store, const struct store_item *item, int64_t noted)
{
    enum tick tick = stamp_tick(store, item);
    if (item->mtime <= 0 || store_has(store, STORE_OBJECTS))
        return 0;
    int64_t least = rest_without_clock(store, item->mtime, noted);
    if (tick == TICK_AHEAD)
        return least;
    int64_t copying = MIN(item->size, LONGEST_WRITE / NANOSECONDS_PER_BYTE) * NANOSECONDS_PER_BYTE;
    int64_t longest = tick_length(store, item->mtime) + copying;
    /* The stamp has been given by now, whatever the clock seems to say. */
    return CLAMP(item->mtime - store_clock_now(store).earliest + longest, least, longest);
}

bool stamp_is_recent(struct store *store, const struct store_item *listed)
{
    /* A listing gives only the day of a file that is old, or dated in the future. */
    bool has_minute = strlen(listed->stamp.text) >= strlen("YYYYMMDDhhmm*");
    int64_t span = (has_minute ? 60 : 24 * 3600) * SECOND + LONGEST_TICK;
    return stamp_is_coarse(&listed->stamp) &&
           (tells_nothing(listed) || listed->mtime > store_clock_now(store).earliest - span);
}

int64_t stamp_safe_time(struct store *store, int64_t mtime)
{
    struct store_time now = store_clock_now(store);
    /* A server that is behind would reach our present later, and each file would need a download
     * then. One that is further behind than any time zone may never reach it. */
    int64_t present = clock_wall();
    if (present < now.earliest || present > now.earliest + MOST_SKEW)
        present = now.earliest;
    if (!store_has(store, STORE_SETS_TIME) || mtime <= 0 || mtime > present + MOST_BACKDATING)
        return mtime;
    if (store->clock.tick == FINE_TICK) {
        int64_t left = mtime + FINE_TICK - now.earliest;
        if (left > 2 * FINE_TICK)
            return now.earliest - FINE_TICK;
        if (left > 0) /* that little is worth the exact time */
            clock_sleep(left);
        return mtime;
    }
    int64_t second = mtime / SECOND * SECOND, safe = MIN(second, now.earliest / SECOND * SECOND);
    while (tick_at(store, safe, now) != TICK_OVER)
        safe -= SECOND;
    return safe == second ? mtime : safe;
}

bool stamp_stands_for(const struct store_item *item, int64_t mtime)
{
    int64_t earlier = mtime / SECOND - item->mtime / SECOND;
    return earlier >= 0 && earlier <= (MOST_BACKDATING + 2 * LONGEST_TICK) / SECOND;
}

char *stamp_to_text(const struct store_item *item, enum tick tick)
{
    bool proven = tick == TICK_OVER || item->size == 0;
    return g_strconcat(item->stamp.text, proven ? "" : STAMP_UNPROVEN, NULL);
}

bool stamp_is_unproven(const char *text)
{
    return text && g_str_has_suffix(text, STAMP_UNPROVEN);
}

struct stamp stamp_of_text(const char *text)
{
    struct stamp stamp = {"*"};
    if (text) {
        size_t length = strlen(text) - (stamp_is_unproven(text) ? strlen(STAMP_UNPROVEN) : 0);
        g_strlcpy(stamp.text, text, MIN(length + 1, sizeof stamp.text));
    }
    return stamp;
}
