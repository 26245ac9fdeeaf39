/* Judges whether what one handle has written to a draft was cut short by a signal. Several
 * processes may share a handle, and the last of its writers to let go has the last word.
 *
 * A plain value without a lock. Each function does nothing with NULL, or gives nobody. */
#pragma once

#include "fs/overwrite.h"

/* The processes that have finished a part of a draft: none, one by its pid, or else this. */
#define SEVERAL_FINISHERS UINT32_MAX

static inline uint32_t finishers_add(uint32_t finishers, uint32_t pid)
{
    return pid && (!finishers || finishers == pid) ? pid : SEVERAL_FINISHERS;
}

static inline bool finishers_are_only(uint32_t finishers, uint32_t pid)
{
    return !finishers || finishers == pid;
}

/* A process that closes a descriptor of the handle. */
struct closer {
    struct actor actor;
    enum fate fate;
    uint32_t parent;   /* a pid, or 0 */
    bool is_mere_fork; /* it still runs its parent's program; known only if it was killed */
};

struct witness;

struct witness *witness_new(uint32_t opener);
void witness_free(struct witness *witness);
/* What it has seen so far is sealed. */
void witness_begin_anew(struct witness *witness);

/* The handle only appends, so each writer's part stands by itself. */
void witness_note_appending(struct witness *witness);
/* `data` is NULL for a change that is no write. */
void witness_note_change(struct witness *witness, uint32_t pid, const void *data, size_t size);
void witness_note_closer(struct witness *witness, const struct closer *closer);

/* The process that was killed before it had finished, or one without a pid. */
struct actor witness_victim(const struct witness *witness);
/* Who has finished what was written through the handle, if there is no victim. */
uint32_t witness_finishers(const struct witness *witness);
