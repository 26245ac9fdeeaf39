/* Shows how work gets on, in one line on standard error that is redrawn. Nothing is drawn unless
 * that is a terminal. One thread calls it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

bool progress_is_shown(void);

/* Says that `done` of `total` bytes are done; a total of 0 is unknown. `doing` is a word such as
 * "copying", and NULL erases the line. Call it as often as you like: it draws a few times a second,
 * and not at all for work that is small and quick. */
void progress_show(const char *doing, int64_t done, int64_t total);

/* Erases a line that another process may have drawn. */
void progress_erase(void);
