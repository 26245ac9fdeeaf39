/* Limits of object stores that their callers must know. */
#pragma once

#include <stdint.h>

/* The server joins a larger copy from parts. */
#define STORE_LARGEST_COPY INT64_C(5000000000)
