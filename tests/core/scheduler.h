/* Runs the product's threads one at a time, in an order that a seed decides, on a clock of its own.
 *
 * The linker sends threads, locks, waits, clocks and random numbers here, through
 * wrappers.c. A thread becomes a coroutine, which may lose its turn at any lock, wait,
 * flush or store call. When all are blocked, the clock jumps to the first deadline. So one seed
 * always gives the same run, and waiting costs nothing. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* The threads of one daemon. A new thread belongs to the process of the one that starts it. */
struct process {
    GPtrArray *stopped;  /* its threads, while it is stopped */
    int64_t points_left; /* if above 0, it stops when it has come to so many more switch points */
};

/* The caller becomes the test's own thread, which belongs to no daemon. */
void scheduler_start(uint32_t seed);

/* Runs a function on a new thread of the process. Returns false if the process is stopped first. */
bool scheduler_call(struct process *process, void (*run)(void *), void *argument);

/* Its threads stop where they are. A process that is never continued is as good as killed. */
void scheduler_stop(struct process *process);
void scheduler_continue(struct process *process);

/* Whether the caller's process is counting down its switch points. */
bool scheduler_may_stop(void);

/* A seeded number from 0 to below the limit. */
uint32_t scheduler_random(uint32_t limit);

/* The trace is a hash of every switch, its time, and whatever is added here. */
void scheduler_trace(const void *data, size_t size);
uint64_t scheduler_trace_hash(void);

/* The rest is for wrappers.c. */
struct thread;
struct thread *scheduler_spawn(void *(*run)(void *), void *argument);
void *scheduler_join(const struct thread *thread);
struct thread *scheduler_self(void);
bool scheduler_is_stopped(const struct thread *thread);
int64_t scheduler_now(void);

/* Another thread may run here. */
void scheduler_point(void);
/* Waits to be woken for the object, which may be NULL. Returns false if the deadline came first. */
bool scheduler_await(const void *object, int64_t deadline);
void scheduler_wake(const void *object, bool all);

/* A failure says where each thread waits. */
void scheduler_note_site(void *site);
G_NORETURN void scheduler_fail(const char *what);
