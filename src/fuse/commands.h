/* Carries commands' bytes between the kernel and the control server: see model/command.h. Each
 * connection is one end of a socket pair, so nothing here knows what a request means.
 *
 * Owns the connections. Handlers call it. Its lock guards their table, and is held during `admit`.
 */
#pragma once

#include <fuse_lowlevel.h>

#include "model/command.h"

struct commands;

struct commands *commands_new(struct command_server server);
/* Ends all connections. No handler may be running. */
void commands_free(struct commands *commands);

void add_command_handlers(struct fuse_lowlevel_ops *ops);
/* For every directory handle, before it is freed. */
void commands_release(fuse_req_t request, uint64_t handle);

/* Each of these answers and returns true if the name is one of model/command.h. `room` is -1 to set
 * the attribute. */
bool commands_take_attribute(fuse_req_t request, int64_t id, const char *name, ssize_t room);
bool commands_take_lookup(fuse_req_t request, int64_t parent, const char *name);
