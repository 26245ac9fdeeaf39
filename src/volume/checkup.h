/* What `stagefs doctor` finds out about a store. */
#pragma once

#include "volume/config.h"

enum grade { GRADE_OK, GRADE_NOTE, GRADE_WARNING, GRADE_FAILED };

/* Gets each finding as it is made. */
typedef void checkup_report(enum grade grade, const char *topic, const char *words);

/* Returns what would keep the store from being mounted, after reporting it. Takes no claim, and
 * with `ro` writes nothing. */
struct error *checkup_run(const struct config *config, checkup_report *report);
