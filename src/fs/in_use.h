/* Changes that must not take a file or a directory from a program that is using it. */
#pragma once

#include "fs/internal.h"

/* Has ERROR_OPEN_FOR_WRITING. */
struct error *error_open_for_writing(const char *path);

/* As change_atomically, but that error is believed only if it lasts: the kernel reports a last
 * close after close() has returned. */
struct error *change_once_closed(struct fs *fs,
                                 struct error *(*change)(void *context, struct needs *needs),
                                 void *context);

/* Fails with ERROR_IN_USE for the directory of a running `stagefs run`, and for those above it. If
 * one of them lost its name, the command's absolute paths would lead out of its clone. */
struct error *check_no_run_below(struct fs *fs, const struct node *node);
