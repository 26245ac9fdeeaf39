/* Trees that this process reads and writes by system calls, with its own rights: on a local disk or
 * on a mount. */
#pragma once

#include "ops/sink.h"

/* The entry for what lies at `path`, which is `name` within its tree. Sets *entry after an error
 * too. */
struct error *local_describe(const char *path, const char *name, json_t **entry);

/* Passes an entry, and the bytes at `path` if it has any. */
struct error *local_send_entry(const char *path, json_t *entry, struct sink *sink);
/* Passes what an inventory of `top` names. */
struct error *local_send(json_t *inventory, const char *top, struct sink *sink);

/* Makes the tree under a free name, with hard links, owners, modes, times and attributes. With
 * `sparse`, blocks of zeros become holes. */
struct sink *sink_to_path(const char *top, bool sparse);

/* As for mv, an owner or a group that cannot be kept is no failure. */
struct error *local_set_attributes(const char *path, json_t *entry);
/* A new owner or group must not gain by that, so this returns the mode that is safe. */
uint32_t safe_mode(uint32_t mode, bool keeps_owners, bool keeps_group);

/* Deletes a tree that this user has made, whatever its modes are. It need not exist. */
void local_remove(const char *top);
