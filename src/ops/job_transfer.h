/* Hashing and copying for a job: these show their progress, and end at its deadline. See ops/job.h
 * for who calls. */
#pragma once

#include "ops/job.h"

/* As inventory_retake, for a path anywhere. */
struct error *job_take(const struct job *job, const char *path, json_t **inventory);
struct error *job_retake(const struct job *job, const char *path, json_t *earlier,
                         json_t **inventory);

/* Copies what an inventory names to a free name in a clone, with hard links, owners, modes, times
 * and attributes. */
struct error *job_copy(const struct job *job, json_t *inventory, const char *from, const char *to);
/* The same for standard input, as the file that an entry of ops/sink.h describes. */
struct error *job_copy_input(const struct job *job, json_t *entry, const char *to);

/* An inventory without hashes, for which no file is read. */
struct error *job_glance(const struct job *job, const char *path, json_t **inventory);
/* Whether each item that was found has the type, size, time and inode of one that is expected. With
 * `whole`, none may be missing either. */
bool glance_matches(json_t *expected, json_t *found, bool whole);
