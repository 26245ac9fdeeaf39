/* Refusals that only a second request can explain. Any thread may call. */
#pragma once

#include "store/s3/call.h"

/* Takes the outcome of a call that has read the object `key`, or copied from it. "Access denied"
 * becomes ERROR_ABSENT if a listing proves that. ERROR_ARCHIVED gets the key and the way out. */
struct error *s3_explain_refusal(struct s3_store *s3, const struct s3_call *call, const char *key,
                                 struct error *outcome);

/* Where the right to list is granted only for a prefix, a missing key may be "access denied". This
 * gives ERROR_ABSENT if the listing lacks the key, and no error if it cannot tell. */
struct error *s3_check_listed(struct s3_store *s3, const char *key);
