#include "fs/witness.h"

#include "base/scope.h"

struct witness {
    uint32_t opener;
    bool appends;
    /* Pids, until their end is seen. An employer's child has written, as a script's does. */
    GHashTable *writers, *employers;
    bool has_writer;
    uint32_t latest_writer, finishers;
    struct actor victim;
};

struct witness *witness_new(uint32_t opener)
{
    return NEW(struct witness, opener, .writers = g_hash_table_new(NULL, NULL),
               .employers = g_hash_table_new(NULL, NULL));
}

void witness_free(struct witness *self)
{
    if (!self)
        return;
    g_hash_table_unref(self->writers);
    g_hash_table_unref(self->employers);
    g_free(self);
}

void witness_begin_anew(struct witness *self)
{
    if (!self)
        return;
    g_hash_table_remove_all(self->writers);
    g_hash_table_remove_all(self->employers);
    *self = (struct witness){self->opener, self->appends, .writers = self->writers,
                             .employers = self->employers};
}

void witness_note_appending(struct witness *self)
{
    if (self)
        self->appends = true;
}

void witness_note_change(struct witness *self, uint32_t pid, const void *data, size_t size)
{
    if (!self || (self->victim.pid && data && is_word_of_death(data, size)))
        return;
    g_hash_table_add(self->writers, KEY(pid));
    self->has_writer = true;
    self->latest_writer = pid;
    self->victim = (struct actor){0};
}

/* A program that has only inherited the handle was to write the file if nobody else has, as in
 * `prog >file`. Otherwise it was a helper, as is a worker that a pool has forked. */
static bool was_in_charge(const struct witness *self, const struct closer *closer)
{
    uint32_t pid = closer->actor.pid;
    if (self->appends && !finishers_are_only(self->finishers, pid))
        return false;
    return pid == self->opener || pid == self->latest_writer ||
           g_hash_table_contains(self->employers, KEY(pid)) ||
           (!self->has_writer && closer->fate != FATE_BROKEN_PIPE && !closer->is_mere_fork);
}

void witness_note_closer(struct witness *self, const struct closer *closer)
{
    if (!self)
        return;
    uint32_t pid = closer->actor.pid;
    bool is_killed = closer->fate == FATE_KILLED || closer->fate == FATE_BROKEN_PIPE;
    bool has_written = g_hash_table_contains(self->writers, KEY(pid));
    if (is_killed && was_in_charge(self, closer)) {
        self->victim = closer->actor;
    } else if (!is_killed && has_written) {
        self->victim = (struct actor){0};
        self->finishers = finishers_add(self->finishers, pid);
    }
    if (closer->parent && (has_written || g_hash_table_contains(self->employers, KEY(pid))))
        g_hash_table_add(self->employers, KEY(closer->parent));
    if (closer->fate != FATE_ALIVE && closer->fate != FATE_UNSEEN) {
        g_hash_table_remove(self->writers, KEY(pid));
        g_hash_table_remove(self->employers, KEY(pid));
    }
}

struct actor witness_victim(const struct witness *self)
{
    return self ? self->victim : (struct actor){0};
}

/* Nobody closes what was written through a mapping that has outlived its descriptor. */
uint32_t witness_finishers(const struct witness *self)
{
    return self ? self->finishers ?: self->opener : 0;
}
