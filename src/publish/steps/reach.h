/* A server may rename a directory although the paths below it become too long for it. Nothing there
 * could then be read or deleted, and Apache would not even rename it back. So a path of that length
 * is first tried in staging. Workers call, as they do an executor. */
#pragma once

#include "publish/steps/executor.h"

/* Before a move. The error is ERROR_NAME_TOO_LONG if it must not be made. */
struct error *reach_check(const struct attempt *attempt);
