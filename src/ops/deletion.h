/* Deleting a source on the strength of a copy, and no byte that the copy lacks. */
#pragma once

#include "ops/apart.h"

struct deletion {
    const char *source;
    struct tree copy;   /* has been verified */
    bool copy_is_new;   /* this command has written all of it, so it is no link to the source */
    bool assume_closed; /* the user vouches for files about which the kernel will not say */
};

/* Deletes what is left of the source. It stays if it has changed, with ERROR_SOURCE_CHANGED; if it
 * is or may be open for writing, as in ops/writers.h; or if the copy has gone, with
 * ERROR_TARGET_CHANGED. The job is applied once anything is deleted. */
struct error *delete_source(struct job *job, const struct deletion *deletion);

/* For a source that is gone from its mount: waits until an earlier deletion is on the store. */
struct error *await_deletion(struct job *job, const char *source);
