#include "journal/timeline.h"

#include "base/clock.h"
#include "journal/db.h"

/* The start of 2020, before there was any volume. A clock that has lost its battery shows less. */
#define EARLIEST (INT64_C(1577836800) * SECOND)
/* By this much the clocks of two machines may differ without being wrong. */
#define SKEW (60 * SECOND)

/* A reading of a writer's clock: an event's, or a record's after its last event. */
struct reading {
    int64_t seq, time;
    bool of_event, doubtful;
};

static GArray *load_readings(struct journal *journal)
{
    GArray *readings = g_array_new(FALSE, FALSE, sizeof(struct reading));
    FOR_ROWS(row, journal,
             "SELECT seq, 0, time FROM history UNION ALL "
             "SELECT last_event, number, time FROM records ORDER BY 1, 2") {
        struct reading reading = {db_int(row, 0), db_int(row, 2), !db_int(row, 1), false};
        g_array_append_val(readings, reading);
    }
    return readings;
}

static bool is_possible(int64_t time, int64_t present)
{
    return time >= EARLIEST && time - SKEW <= present;
}

/* Where two readings are out of order, nothing tells whether the first was fast or the second slow,
 * so both are in doubt. Only a record may be later than the events after it: they were made while
 * its content was uploaded. */
static void doubt_slow(GArray *readings, int64_t present)
{
    int64_t of_all = 0, for_events = 0; /* the latest times so far */
    for (unsigned i = 0; i < readings->len; i++) {
        struct reading *reading = &g_array_index(readings, struct reading, i);
        if (!is_possible(reading->time, present))
            continue;
        reading->doubtful |= reading->time < (reading->of_event ? for_events : of_all);
        of_all = MAX(of_all, reading->time);
        if (reading->of_event)
            for_events = MAX(for_events, reading->time);
        else if (reading->time < of_all)
            for_events = of_all;
    }
}

static void doubt_fast(GArray *readings, int64_t present)
{
    int64_t of_all = NEVER, of_records = NEVER; /* the earliest times from here on */
    for (unsigned i = readings->len; i-- > 0;) {
        struct reading *reading = &g_array_index(readings, struct reading, i);
        if (!is_possible(reading->time, present)) {
            reading->doubtful = true;
            continue;
        }
        reading->doubtful |= reading->time > (reading->of_event ? of_all : of_records);
        of_all = MIN(of_all, reading->time);
        if (!reading->of_event)
            of_records = MIN(of_records, reading->time);
    }
}

struct position timeline_position(struct journal *journal, int64_t time)
{
    g_autoptr(GArray) readings = load_readings(journal);
    int64_t now = clock_wall();
    doubt_slow(readings, MAX(now, time));
    doubt_fast(readings, MAX(now, time));
    struct position position = {-1, -1};
    for (unsigned i = 0; i < readings->len; i++) {
        const struct reading *reading = &g_array_index(readings, struct reading, i);
        if (!reading->doubtful && reading->time <= time)
            position = (struct position){reading->seq, reading->seq};
        else if (reading->of_event && reading->doubtful)
            position.perhaps = reading->seq;
        else if (reading->of_event)
            break;
    }
    return position;
}

int64_t commit_up_to(struct journal *journal, int64_t seq)
{
    return DB_NUMBER(journal, "SELECT max(number) FROM records WHERE state = 3 AND last_event <= ?",
                     INT(seq));
}

int64_t timeline_slow_until(struct journal *journal)
{
    int64_t now = clock_wall(), latest = EARLIEST, until = 0;
    bool slow = false;
    FOR_ROWS(row, journal, "SELECT time FROM records WHERE time <= ? ORDER BY number",
             INT(now + SKEW)) {
        int64_t time = db_int(row, 0);
        until = slow ? time : until;
        slow = time < latest;
        latest = MAX(latest, time);
    }
    return slow ? now : until;
}
