/* What an upload in parts proves. */
#pragma once

#include "publish/internal.h"

/* Whether the store would check each part against its hash. It does not for parts that it copies,
 * so such an upload must be read back before it gets a real name. */
struct error *upload_is_checked(struct publisher *publisher, const struct version_source *source,
                                bool *checked);
