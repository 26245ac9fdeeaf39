/* The recent refusals of one account, which all of this user's processes share through a file. It
 * holds times and the marks of login_secret.h. Where it cannot be written, the process remembers
 * alone. The caller locks. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define LOGIN_MARK_LENGTH 16

struct login_mark {
    char text[LOGIN_MARK_LENGTH + 1];
};

struct login_mark login_mark_of(const char *facts);

struct login_note {
    int64_t time;     /* by clock_wall */
    bool is_accepted; /* what had been refused works again */
    struct login_mark mark;
};

struct login_memory;

/* Notes count for `span`. With a NULL account there is no file. */
struct login_memory *login_memory_new(const char *account, int64_t span);
void login_memory_free(struct login_memory *memory);

/* The struct login_note that count, oldest first. Valid until the next call. */
const GArray *login_memory_recall(struct login_memory *memory);
void login_memory_add(struct login_memory *memory, struct login_note note);

/* One process at a time has the turn. Returns false while another has it. */
bool login_memory_take_turn(struct login_memory *memory);
void login_memory_end_turn(struct login_memory *memory);
