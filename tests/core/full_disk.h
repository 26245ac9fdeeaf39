/* A disk that holds one state directory, and that another program can fill.
 *
 * What the directory's files own is what the real filesystem says, so room that stagefs has
 * allocated ahead can still be written, and room that it frees can be taken again. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Allocating ahead takes longer than most runs, so it has an effect only after this. */
void full_disk_prepare(void);

/* From now on the directory can grow by so many bytes. */
void full_disk_fill(const char *directory, int64_t slack);
void full_disk_free(void);
/* The directory keeps the blocks that a power cut has brought back, also beyond its limit. */
void full_disk_note_power_cut(void);
bool full_disk_holds(const char *directory);

/* Allocates what a write needs. Gives how many of its bytes fit, or -1 with ENOSPC. */
ssize_t full_disk_admit(int fd, int64_t offset, size_t size);
/* The copy of a file gets the room that its original had allocated ahead. */
void full_disk_keep(int fd, int64_t bytes);
