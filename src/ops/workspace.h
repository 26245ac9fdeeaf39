/* A directory in a state directory that lasts as long as its process needs it. What a killed
 * process has left is deleted when the next one is made. */
#pragma once

#include "base/error.h"

struct workspace {
    char *path; /* NULL for none */
    int lock;
};

struct error *workspace_open(const char *state, struct workspace *workspace);
/* Deletes it with all that it holds. */
void workspace_close(struct workspace *workspace);
#define AUTO_WORKSPACE __attribute__((cleanup(workspace_close))) struct workspace
