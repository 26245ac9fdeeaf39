/* Runs that are written out, in the steps of steps.h. Each list ends with an empty element. */
#pragma once

/* Each store call of `steps` meets each of the faults in turn, on each of the stores. The
 * fault "journal" stands alone, and meets each step of an SQL statement. */
struct sweep {
    const char *name;
    const char *stores, *faults; /* between spaces */
    int stride; /* only every Nth point is taken, unless $STAGEFS_SWEEP_STRIDE is 1 */
    const char *before, *steps, *after;
};
extern const struct sweep sweeps[];

struct script {
    const char *name, *steps;
};
extern const struct script found_faults[];
