/* On an object store, an outside writer's file is copied to a conflict name, and stays under its
 * own until a step replaces it. If that step fails, the next one meets the same file, so the
 * journal remembers the copy until then.
 *
 * The writer's workers call, without the journal's lock. */
#pragma once

#include "publish/parts.h"

/* Whether just this state of the file at `key` has a copy that is still on the store. */
struct error *conflict_copy_exists(const struct publish_parts *parts, const char *key,
                                   const struct store_item *found, bool *exists);
struct error *conflict_copy_remember(const struct publish_parts *parts, const char *key,
                                     const struct store_item *found, const char *name,
                                     const struct store_item *copy);
/* Whatever comes to `key` from now on is a new write, even if it has the same bytes. */
struct error *conflict_copy_forget(const struct publish_parts *parts, const char *key);
