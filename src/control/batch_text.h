/* The items of a batch as JSON objects: see docs/transactions.md. */
#pragma once

#include <jansson.h>

#include "fs/batch.h"

#define BATCH_MAX_ITEMS 1000000
#define BATCH_MAX_SIZE (128 * MIB)

/* Reads JSON Lines into an array of objects that know their lines, with keys in lower case. */
struct error *batch_read_lines(const char *text, json_t **items);

/* Gives an array of struct batch_item. Paths are taken to be below `base`. */
struct error *batch_parse(json_t *items, const char *base, GPtrArray **parsed);
