/* Conditions on writes, in the spelling that the server understands for that call. Any thread may
 * call. Only trials change a spelling, and there is no lock. */
#pragma once

#include "store/store.h"

struct s3_call;
struct s3_store;

enum s3_spelling {
    S3_UNTRIED,
    S3_QUOTED,
    S3_BARE,       /* some versions of Ceph compare the quotes too */
    S3_GENERATION, /* Google ignores ETags on writes, and has a number for each state of a key */
};

/* By the number of the capability's bit. */
struct s3_spellings {
    _Atomic enum s3_spelling of[32];
};

struct s3_condition {
    const struct store_item *expect; /* as in store_ops */
    enum s3_spelling spelling;
    bool is_trial; /* it goes to the server even if a look shows that it fails */
};

/* For the call that the capability is about. One that was never tried is spelled like a put. */
struct s3_condition s3_condition(const struct s3_store *s3, enum store_capability capability,
                                 const struct store_item *expect);
void s3_learn_spelling(struct s3_store *s3, enum store_capability capability,
                       enum s3_spelling spelling);

/* These add one header at most. The first is about the call's own key. */
struct error *s3_call_expect(struct s3_store *s3, struct s3_call *call,
                             struct s3_condition condition);
/* `head` has the source's key, and keeps the reply if the source has been looked at. */
struct error *s3_call_expect_source(struct s3_store *s3, struct s3_call *call,
                                    struct s3_condition condition, struct s3_call *head);

/* To a condition on a file, "no such key" is a failed condition. */
struct error *s3_conflict_if_gone(const struct s3_call *call, const struct store_item *expect,
                                  struct error *outcome);
