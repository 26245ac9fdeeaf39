#include "content/room.h"

#include <stdatomic.h>
#include <sys/statvfs.h>

#include "base/scope.h"
#include "journal/reserve.h"

#define LEAST_READERS_SHARE (2 * MIB)
#define MOST_SETBACKS 3

struct room {
    const char *directory;
    int64_t limit;
    atomic_llong progress; /* the steady time at which content last moved towards the store */
    atomic_bool pressed;

    pthread_mutex_t lock;
    pthread_cond_t freed;
    int64_t used[ROOM_USES];
    int64_t on_disk; /* what may be written before the disk's free space is looked at again */
    int guards;
    int setbacks;                  /* since the last progress, and only those after an effort */
    int64_t efforts, most_in_vain; /* since the last setback, and before any one of them */
};

struct room *room_new(const char *directory, int64_t limit)
{
    return NEW(struct room, .directory = directory, .limit = limit,
               .lock = PTHREAD_MUTEX_INITIALIZER, .freed = PTHREAD_COND_INITIALIZER);
}

/* The journal's free pages stand in for the margin, except a quarter that its log may need. */
static int64_t missing_on_disk(struct room *room, int64_t bytes, int64_t in_journal)
{
    struct statvfs disk;
    if (room->on_disk >= bytes || statvfs(room->directory, &disk))
        return 0;
    int64_t margin = reserve_margin(&disk);
    margin = MAX(margin - in_journal, margin / 4);
    int64_t available = (int64_t)(disk.f_bavail * disk.f_frsize) - margin;
    room->on_disk = MIN(available, MAX(bytes, 4 * MIB));
    return MAX(bytes - available, 0);
}

static int64_t total(const struct room *room)
{
    return room->used[ROOM_SPOOL] + room->used[ROOM_CACHE] + room->used[ROOM_JOURNAL];
}

static int64_t over_limit(const struct room *room, int64_t bytes)
{
    return total(room) + bytes - room->limit * (room->guards ? 2 : 1);
}

/* Writers leave a share of the limit to readers, who cannot wait for the store to catch up. */
static bool takes_readers_share(const struct room *room, enum room_use use, int64_t bytes)
{
    int64_t share = MAX(room->limit / 8, LEAST_READERS_SHARE);
    return use != ROOM_CACHE && over_limit(room, bytes + share - room->used[ROOM_CACHE]) > 0;
}

int64_t room_shortfall(struct room *room, enum room_use use, int64_t bytes)
{
    LOCKED(&room->lock);
    if (takes_readers_share(room, use, bytes))
        return 0;
    int64_t for_disk = room->guards ? 0 : missing_on_disk(room, bytes, 0);
    return MAX(over_limit(room, bytes), for_disk);
}

enum room_answer room_take(struct room *room, enum room_use use, int64_t bytes)
{
    LOCKED(&room->lock);
    if (takes_readers_share(room, use, bytes) || over_limit(room, bytes) > 0)
        return ROOM_OVER_LIMIT;
    if (missing_on_disk(room, bytes, 0) > 0)
        return ROOM_DISK_FULL;
    room->on_disk -= bytes;
    room->used[use] += bytes;
    return ROOM_FOUND;
}

int64_t room_wanted_in_journal(struct room *room, int64_t bytes)
{
    LOCKED(&room->lock);
    bool would_help = !room->guards && missing_on_disk(room, bytes, INT64_MAX) == 0;
    room->on_disk = 0; /* that was only a question */
    return would_help ? missing_on_disk(room, bytes, 0) : 0;
}

void room_credit_journal(struct room *room, int64_t bytes, int64_t in_journal)
{
    LOCKED(&room->lock);
    missing_on_disk(room, bytes, in_journal);
}

bool room_is_guarded(struct room *room)
{
    LOCKED(&room->lock);
    return room->guards > 0;
}

void room_count(struct room *room, enum room_use use, int64_t bytes)
{
    LOCKED(&room->lock);
    room->used[use] += bytes;
    if (bytes < 0)
        pthread_cond_broadcast(&room->freed);
}

int64_t room_used(struct room *room, enum room_use use)
{
    LOCKED(&room->lock);
    return room->used[use];
}

void room_await(struct room *room, int64_t deadline)
{
    LOCKED(&room->lock);
    clock_wait(&room->freed, &room->lock, deadline);
}

void content_press(struct content *content)
{
    content->room->pressed = true;
    wakeup_signal(remote_wakeup(content->remote));
}

bool content_is_pressed(const struct content *content)
{
    return content->room->pressed;
}

bool content_take_pressure(struct content *content)
{
    return atomic_exchange(&content->room->pressed, false);
}

void content_guard_cache(struct content *content, bool guard)
{
    LOCKED(&content->room->lock);
    content->room->guards += guard ? 1 : -1;
}

void content_note_progress(struct content *content)
{
    struct room *room = content->room;
    LOCKED(&room->lock);
    room->progress = clock_steady();
    room->efforts = room->most_in_vain = room->setbacks = 0;
}

void content_note_effort(struct content *content)
{
    struct room *room = content->room;
    LOCKED(&room->lock);
    if (++room->efforts > 2 * room->most_in_vain || room->setbacks < MOST_SETBACKS)
        room->progress = clock_steady();
}

void content_note_setback(struct content *content)
{
    struct room *room = content->room;
    LOCKED(&room->lock);
    room->setbacks += room->efforts > 0;
    room->most_in_vain = MAX(room->most_in_vain, room->efforts);
    room->efforts = 0;
}

int64_t content_last_progress(const struct content *content)
{
    return content->room->progress;
}

struct content_usage content_usage(struct content *content)
{
    struct room *room = content->room;
    LOCKED(&room->lock);
    return (struct content_usage){total(room), room->used[ROOM_SPOOL], room->limit};
}
