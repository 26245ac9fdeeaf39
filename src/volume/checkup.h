/* What `stagefs doctor` finds out about a store. */
#pragma once

#include "volume/config.h"

enum grade { GRADE_OK, GRADE_NOTE, GRADE_WARNING, GRADE_FAILED };

struct checkup {
    const struct config *config;
    /* Gets each finding as it is made. */
    void (*report)(void *context, enum grade grade, const char *topic, const char *words);
    void *context;

    struct store *store;
    bool exclusive; /* the store lets only one of two writers create a record */
};

/* Returns what would keep the store from being mounted, after reporting it. Takes no claim, and
 * with `ro` writes nothing. */
struct error *checkup_run(struct checkup *checkup);

void checkup_say(const struct checkup *checkup, enum grade grade, const char *topic,
                 const char *format, ...) G_GNUC_PRINTF(4, 5);

/* guarantees.c: what follows from the probed capabilities. */
void checkup_capabilities(const struct checkup *checkup);
void checkup_guarantees(const struct checkup *checkup);
