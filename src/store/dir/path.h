/* Reaches the names of a directory store without following any symbolic link. It has no state. The
 * functions that return int do so as system calls do. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "store/back_end.h"

#define DIR_OPEN_FLAGS (O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK)

/* The error that errno stands for. */
struct error *dir_failure(const char *action, const char *key);

int dir_open_directory(const struct store *store, const char *key, int access);
/* These two count a request, and refuse a key that is not safe. */
int dir_open_parent(struct store *store, const char *key, enum store_request kind);
int dir_open_file(struct store *store, const char *key, int flags, enum store_request kind);
/* The key's name within that parent. */
const char *dir_name_of(const char *key);
char *dir_path_through(int parent, const char *name);

struct store_item dir_describe(const struct stat *status);
int dir_describe_at(int parent, const char *name, struct store_item *item);
bool dir_may_be_planted(int parent, const struct stat *status);
/* Whether it has an ACL that can admit somebody to whom the bits for others deny it. */
bool dir_acl_matters(int parent, const char *name, unsigned mode);

int dir_fsync(int fd);
