/* Finds the word that was probably meant. */
#pragma once

#include <stddef.h>

struct nearest {
    const char *typed;
    const char *best; /* one of the offered words, or NULL if there was none */
    size_t distance;
};

void nearest_offer(struct nearest *nearest, const char *word);
