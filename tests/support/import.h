/* Inventories and copies for a volume that no kernel has mounted: see ops/inventory.h, and
 * ops/task.h for who calls. */
#pragma once

#include <jansson.h>

#include "ops/task.h"

/* As inventory_retake, for a path of the volume. */
struct error *import_take_inventory(const struct task *task, const char *path, json_t **inventory);

/* As inventory_copy, from a local path to a free name of the volume. Local files are read with the
 * rights of this process. */
struct error *import_copy(const struct task *task, json_t *inventory, const char *from,
                          const char *to);
