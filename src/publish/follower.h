/* A follower's thread: applies the writer's commits, and never writes to the store. It keeps no
 * state between calls, which are made without the journal's lock. */
#pragma once

#include "content/content.h"
#include "publish/requests.h"
#include "tree/tree.h"

/* The first contact. */
struct error *follower_start(struct remote *remote, struct requests *requests);

/* Returns after requests_stop. */
void follower_run(struct remote *remote, struct content *content, struct tree *tree,
                  struct requests *requests, int64_t refresh);
