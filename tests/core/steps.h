/* A run is a list of steps between semicolons, each a name and its words:
 *
 *     start 7 objects cache_size=4M reads-all; write a/b 1 700; fault die forget 12; sync
 *
 * "." is the root, and a path that starts with "@" lies in the open transaction. The run "seed N"
 * draws its steps. After each one the mount must equal the model. */
#pragma once

#include "tests/core/world.h"

struct step_kind {
    const char *name;
    unsigned weight;   /* how often it is drawn */
    const char *words; /* what each is drawn from: see draw.c */
    /* Returns false, having done nothing, if the step does not fit the model as it is. */
    bool (*take)(char **words);
};

#define NEED(condition)                                                                            \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return false;                                                                          \
    } while (0)

/* Each ends with an empty one. */
extern const struct step_kind file_steps[], command_steps[], fault_steps[], outside_steps[],
    hot_steps[], promote_steps[], rescue_steps[], upload_steps[], pressure_steps[],
    full_store_steps[], refusal_steps[], checkpoint_steps[], feed_steps[], inbox_steps[],
    login_steps[], marker_steps[];

/* Both are a run_function. The first gives the number of store calls for which the last fault was
 * armed, and the second the hash of the trace. */
uint64_t play(const char *run);
uint64_t play_for_trace(const char *run);

/* For steps that are made of others. */
bool take_step(const char *format, ...) G_GNUC_PRINTF(1, 2);
int64_t word_number(const char *word);
const char *word_path(const char *word);
bool word_is(const char *word, const char *text);
void close_files(void);
/* As world_change. With "wait", it then waits for the outcome. */
bool take_command(struct change *before, struct call call, const char *wait);
/* Settles once all found files have their hashes, without which a copy of the store looks changed.
 */
void hash_found_files(void);

/* draw.c. The first gives the run's "start" step. */
char *draw_start(uint32_t seed, unsigned *length);
char *draw_step(const char *name);
