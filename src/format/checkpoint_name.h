/* The name of a checkpoint on the store, which says what it holds. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct checkpoint_name {
    int64_t commit; /* 0 for none */
    bool is_base;
    char sha256[65]; /* of the compressed file */
};

char *checkpoint_name_text(const struct checkpoint_name *name);
bool checkpoint_name_parse(const char *text, struct checkpoint_name *name);
