/* Keeps stagefs's temporary objects out of a bucket that keeps versions, where a deletion only puts
 * a marker on top of an object.
 *
 * Only what lies under a marker in staging or among the turns is destroyed, and the marker last. So
 * no key ever shows anything else for it, whoever writes meanwhile and wherever this stops. Any
 * thread may call, and there is no lock. */
#pragma once

#include "store/s3/call.h"

bool s3_is_temporary(const char *key);

/* For keys that have just been deleted, temporary or not. What fails is left to the next
 * s3_drop_versions, and after a refusal nothing is tried until then. */
void s3_drop_versions_of(struct s3_store *s3, const char *const *keys, size_t count);

/* As in struct store_ops. */
struct error *s3_drop_versions(struct store *store, const char *key);
