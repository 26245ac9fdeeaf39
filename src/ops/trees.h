/* Questions about whole trees, at or below the path `top`. See ops/history.h for who calls. */
#pragma once

#include "ops/history.h"

/* A row with "name" and "sha256" for each file; with `stored`, under the store's name for it. A
 * NULL moment is the present. */
struct error *tree_manifest(const struct history *history, const char *top, const char *moment,
                            bool stored);

/* A row with "what" and "path" for each difference, in the order of the paths. */
struct error *tree_diff(const struct history *history, const char *top, const char *from,
                        const char *to);
