/* An object's ETag as its stamp. */
#pragma once

#include "store/store.h"

/* Drops the quotes, which listings may lack. NULL is an error too. */
struct error *etag_parse(const char *etag, struct stamp *stamp);
