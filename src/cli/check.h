/* `status --check`: one line and an exit status, as a Nagios plugin gives them. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* The times are as they were typed, or NULL. */
struct check_options {
    const char *warning, *critical, *timeout;
    bool quiet;
};

_Noreturn void check_and_exit(const char *path, const struct check_options *options);

/* Reports the state as unknown. */
_Noreturn void check_give_up(const struct error *cause);

/* Why not everything is on the store, or NULL if it is and the store works. */
char *backlog_cause(json_t *status);
