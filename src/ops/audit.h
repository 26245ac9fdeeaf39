/* Checks the chain of history, and a store against its journal. Changes neither. */
#pragma once

#include <jansson.h>

#include "base/digest.h"
#include "journal/journal.h"
#include "store/store.h"

struct audit_options {
    bool deep;
    const char *head; /* the hash of a record that must be in the chain, or NULL */
    EVP_PKEY *key;    /* must have signed the newest record, and all since the first that it has */
    /* Hears how far a deep check is, in the form of a mount's status. An error ends the audit. */
    struct error *(*progress)(void *context, json_t *status);
    void *context;
    const GPtrArray *views; /* findings outside of them are not named: see ops/views.h */
};

/* Adds an object with "what", "path" and "detail" to the report's "findings" for each thing that is
 * wrong, and sets "commit", "head" and "signed_from". With a NULL store only the journal's own
 * chain and invariants are checked. Called without the journal's lock. */
struct error *audit(struct journal *journal, struct store *store,
                    const struct audit_options *options, json_t *report);
