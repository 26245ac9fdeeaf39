/* A second look at a file that publisher_verify has proved, once its source is out of the way. */
#pragma once

#include "publish/publisher.h"

/* Fails with ERROR_CONFLICT unless the tree still has this content at the path, and the store a
 * file of its size. */
struct error *publisher_check_present(struct publisher *publisher, const char *path,
                                      const char *sha256);
