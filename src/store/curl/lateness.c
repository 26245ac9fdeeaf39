#include "store/curl/lateness.h"

#include "base/clock.h"
#include "base/io.h"

/* Yandex Disk, which is known for its pauses, does about twice as much. */
#define BYTES_PER_SECOND (4 * MIB)
#define LONGEST_FIRST_GRACE (600 * SECOND)
#define LONGEST_GRACE (4 * 3600 * SECOND)
#define HIGHEST_LEVEL 5
/* Silence after a smaller body is an outage, and a quick reply to one proves no speed. */
#define SMALLEST_TELLING (64 * KIB)

static int64_t grace_at(unsigned level, int64_t size)
{
    int64_t first = MIN(size / (BYTES_PER_SECOND / 1000), LONGEST_FIRST_GRACE / MILLISECOND);
    return MIN(first * MILLISECOND << (2 * level), LONGEST_GRACE);
}

int64_t lateness_grace(const struct lateness *lateness, int64_t size)
{
    return grace_at(lateness->level, size);
}

/* Uploads that run out of time side by side count once. */
void lateness_note_timeout(struct lateness *lateness, int64_t size, int64_t grace)
{
    unsigned level = lateness->level;
    if (size >= SMALLEST_TELLING && level < HIGHEST_LEVEL && grace >= grace_at(level, size))
        atomic_compare_exchange_strong(&lateness->level, &level, level + 1);
}

void lateness_note_reply(struct lateness *lateness, int64_t size, int64_t delay)
{
    unsigned level = lateness->level;
    if (size >= SMALLEST_TELLING && level > 0 && delay < grace_at(level - 1, size) / 2)
        atomic_compare_exchange_strong(&lateness->level, &level, level - 1);
}
