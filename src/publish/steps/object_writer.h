/* The steps "copy", "unpack" and "finish" on an object store. It keeps no state: see executor.h. */
#pragma once

#include "publish/steps/targets.h"

/* Before a wave, on the publishing thread: tries the conditions that would spare its steps a look,
 * and gives them for struct execution. */
unsigned object_writer_try_conditions(const struct remote *remote, struct step **steps,
                                      size_t count);

struct error *object_writer_run(const struct attempt *attempt);
