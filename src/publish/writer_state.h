/* What the writer is doing. Only the publishing thread moves it, and any thread may read it or hold
 * the writer back. It has a leaf lock, and is called without the journal's. */
#pragma once

#include <stdbool.h>

enum writer_state {
    WRITER_STARTING,   /* the mount waits for its first contact with the store */
    WRITER_IDLE,       /* until its next cycle is due */
    WRITER_PUBLISHING, /* a cycle: it claims the store if need be, commits and sweeps */
    WRITER_FENCED,     /* another writer has the store, so this one never writes again */
    WRITER_RELEASING,  /* its last commit, and the record that gives up the claim */
    WRITER_STOPPED,
};

/* Freed with g_free. */
struct writer_machine *writer_machine_new(void);

/* Asserts that the table allows it. A move to a state that commits waits until nobody holds the
 * writer back. */
void writer_move(struct writer_machine *machine, enum writer_state to);
enum writer_state writer_state(struct writer_machine *machine);

/* Waits until no commit is under way, and lets none begin until writer_let_go. */
void writer_hold_back(struct writer_machine *machine);
void writer_let_go(struct writer_machine *machine);
