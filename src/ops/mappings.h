/* The files that processes have mapped shared and writable, as far as /proc shows them. */
#pragma once

#include <glib.h>
#include <stdbool.h>

GArray *mappings_writable(void);
bool mappings_include(const GArray *mappings, int fd);
