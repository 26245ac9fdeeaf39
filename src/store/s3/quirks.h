/* Where a server quietly does something other than it is told, as its replies and trials on scratch
 * keys show. Any thread may call and read. Whoever sees one notes it, and needs no lock. */
#pragma once

#include "store/s3/sign.h"

struct s3_call;
struct s3_store;

struct s3_quirks {
    atomic_bool is_google, is_seaweedfs, lists_empty_prefixes;
    atomic_bool copies_no_parts, deletes_singly, denies_missing_keys;
    atomic_bool sha256_suffices; /* the server checks it, and no Object Lock demands an MD5 too */
    atomic_bool was_tried;
    _Atomic enum { S3_BACKSLASH_UNTRIED, S3_BACKSLASH_KEPT, S3_BACKSLASH_LOST } backslash;
};

void s3_quirks_note_reply(struct s3_store *s3, const struct s3_call *call);
/* After an outage: the trials no longer count. */
void s3_quirks_doubt(struct s3_quirks *quirks);

/* For a call that makes an object under its key: adds the storage class and the encryption, and
 * refuses what this server would get wrong. */
struct error *s3_prepare_object(struct s3_store *s3, struct s3_call *call);

/* Makes an object without those checks, and without the care for SeaweedFS's cleaner. `claimed` is
 * as in struct s3_call. */
struct error *s3_put_directly(struct s3_store *s3, const char *key, const char *text,
                              const struct payload *claimed);
