/* Whole reads and writes of local files. */
#pragma once

#include <stdint.h>

#include "base/digest.h"
#include "base/error.h"

#define KIB INT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

/* A file that ends early is ERROR_DAMAGED. */
struct error *io_read_at(int fd, void *buffer, size_t size, int64_t offset);
struct error *io_write_at(int fd, const void *buffer, size_t size, int64_t offset);

/* Makes the names in a directory survive a power cut. */
struct error *io_flush_directory(const char *path);

/* Copies from one descriptor to its end, under the thread's meter. `to` may be -1, and `hash`
 * NULL. */
struct error *io_copy(int from, int to, struct sha256 *hash);

/* As renameat, but it fails with EEXIST where the name is taken. NFS and many FUSE filesystems
 * cannot do that in one step. There it links, if it may and can, or else only looks first. */
int io_rename_new(int from_directory, const char *from, int to_directory, const char *to,
                  bool may_link);

/* Reading it sets it for a moment, so no other thread may be making files. */
unsigned io_umask(void);

/* Random, and new with each boot. NULL without /proc. */
char *io_boot_id(void);

/* Reads a file that a person typed, of at most 1 MiB: without its BOM, UTF-16 turned into UTF-8,
 * and with "\n" for every line end. */
struct error *io_read_typed(const char *path, char **text);
/* The same with another limit; "-" is standard input. */
struct error *io_read_typed_up_to(const char *path, int64_t limit, char **text);
