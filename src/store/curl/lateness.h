/* How long a server may work on an upload between its last byte and the reply. One that has needed
 * more gets more. Any thread may call; there is no lock. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

/* Starts zeroed. */
struct lateness {
    atomic_uint level;
};

/* In nanoseconds, on top of the stall timeout. */
int64_t lateness_grace(const struct lateness *lateness, int64_t size);

/* An upload of that size has had this grace, and its reply has not come, or has come so late. */
void lateness_note_timeout(struct lateness *lateness, int64_t size, int64_t grace);
void lateness_note_reply(struct lateness *lateness, int64_t size, int64_t delay);
