/* Counts local content against cache_size and the disk's free space, and tells those who wait for
 * room whether the store gets on. Any thread calls it. Its lock is a leaf. */
#pragma once

#include "content/content.h"

enum room_use { ROOM_SPOOL, ROOM_CACHE, ROOM_JOURNAL, ROOM_USES };
enum room_answer { ROOM_FOUND, ROOM_OVER_LIMIT, ROOM_DISK_FULL };

/* It borrows the directory. Free it with g_free. */
struct room *room_new(const char *directory, int64_t limit);

/* How much must be evicted before room_take can succeed. */
int64_t room_shortfall(struct room *room, enum room_use use, int64_t bytes);
enum room_answer room_take(struct room *room, enum room_use use, int64_t bytes);
/* The journal's file never shrinks, so on a full disk its free pages count as well. The first gives
 * how many bytes of them would let room_take succeed, or 0 if none would. The second says how many
 * there are, which holds for the next few MiB that are taken. */
int64_t room_wanted_in_journal(struct room *room, int64_t bytes);
void room_credit_journal(struct room *room, int64_t bytes, int64_t in_journal);
/* See content_guard_cache. */
bool room_is_guarded(struct room *room);
/* Counts bytes whether they fit or not. A negative number gives room back. */
void room_count(struct room *room, enum room_use use, int64_t bytes);
int64_t room_used(struct room *room, enum room_use use);
/* Returns when room was given back, or at the steady deadline. */
void room_await(struct room *room, int64_t deadline);
/* See content_is_pressed. */
void content_press(struct content *content);
