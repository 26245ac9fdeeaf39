#include "fs/witness.h"

#include "base/scope.h"

struct witness {
    uint32_t opener;
    bool appends;
    GHashTable *writers; /* pids, until their end is seen */
    bool has_writer;
    uint32_t latest_writer, finishers;
    struct actor victim;
};

struct witness *witness_new(uint32_t opener)
{
    return NEW(struct witness, opener, .writers = g_hash_table_new(NULL, NULL));
}

void witness_free(struct witness *self)
{
    if (self)
        g_hash_table_unref(self->writers);
    g_free(self);
}

void witness_begin_anew(struct witness *self)
{
    if (!self)
        return;
    g_hash_table_remove_all(self->writers);
    *self = (struct witness){self->opener, self->appends, .writers = self->writers};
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

/* A process that has only inherited the handle was to write the file if nobody else has, as in
 * `prog >file`. Otherwise it was a helper. */
static bool was_in_charge(const struct witness *self, uint32_t pid, enum fate fate)
{
    if (self->appends && !finishers_are_only(self->finishers, pid))
        return false;
    return pid == self->opener || pid == self->latest_writer ||
           (!self->has_writer && fate != FATE_BROKEN_PIPE);
}

void witness_note_closer(struct witness *self, const struct actor *closer, enum fate fate)
{
    if (!self)
        return;
    bool is_killed = fate == FATE_KILLED || fate == FATE_BROKEN_PIPE;
    if (is_killed && was_in_charge(self, closer->pid, fate)) {
        self->victim = *closer;
    } else if (!is_killed && g_hash_table_contains(self->writers, KEY(closer->pid))) {
        self->victim = (struct actor){0};
        self->finishers = finishers_add(self->finishers, closer->pid);
    }
    if (fate != FATE_ALIVE && fate != FATE_UNSEEN)
        g_hash_table_remove(self->writers, KEY(closer->pid));
}

struct actor witness_victim(const struct witness *self)
{
    return self ? self->victim : (struct actor){0};
}
