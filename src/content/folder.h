/* A directory of the state whose files are named after versions. It never changes once it is open,
 * so any thread may use it without a lock. */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct folder {
    char *path;
    int fd;
};

struct file_name {
    char text[24];
};
struct file_name file_name(int64_t id);

/* Creates the directory if need be. Close it even after a failure. */
struct error *folder_open(const char *state, const char *name, struct folder *folder);
void folder_close(struct folder *folder);

/* A missing file is ERROR_DAMAGED. */
struct error *folder_open_file(const struct folder *folder, int64_t id, bool create, int *fd);

struct folder_entry {
    int64_t id, size;
    int64_t bytes; /* without the holes */
};
/* Gives an array of struct folder_entry. */
struct error *folder_list(const struct folder *folder, GArray **entries);
