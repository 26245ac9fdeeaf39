/* Pieces of bytes that are put aside for a while. The first few stay in memory. The rest go to a
 * file without a name, which a crash takes away, or stay too if the disk has no room. Only one
 * thread at a time may call. */
#pragma once

#include "base/error.h"

/* The file is made in `directory`. With NULL, all stays in memory. */
struct shelf *shelf_new(const char *directory);
void shelf_free(struct shelf *shelf);
typedef struct shelf shelf_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(shelf_t, shelf_free)

/* Takes the piece, and returns its number. Those count from 0. */
unsigned shelf_put(struct shelf *shelf, GBytes *piece);
unsigned shelf_count(const struct shelf *shelf);
struct error *shelf_get(const struct shelf *shelf, unsigned number, GBytes **piece);
