/* Text for people and from people. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* Spells control characters and invalid bytes as \xNN, so that they cannot steer a terminal. */
char *text_printable(const char *text);

/* "512M", "1.5 GiB", "4096": powers of 1024, in either letter case. */
bool text_parse_size(const char *text, int64_t *bytes);

/* The errors of these three say what to write instead; the caller adds what was written.
 *
 * "30", "1.5s", "10m", "2h", "7d", "4w", "6mo", "1y": a bare number is seconds. */
struct error *text_parse_duration(const char *text, int64_t *nanoseconds);
/* The same for how old something is or may get, where a small bare number may well mean days. */
struct error *text_parse_age(const char *text, int64_t *nanoseconds);
/* "now", "2h ago", or ISO 8601 down to a date alone; local time unless it has a zone. `span` gets
 * the length of a day or a minute if the text says no more than that, else 0. */
struct error *text_parse_time(const char *text, int64_t *time, int64_t *span);

char *text_size(int64_t bytes);
char *text_duration(int64_t nanoseconds);

/* ISO 8601 in UTC, to the second. */
char *text_time(int64_t time);
