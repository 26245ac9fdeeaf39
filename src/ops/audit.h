/* Checks the chain of history, and a store against its journal. Changes neither. */
#pragma once

#include "ops/task.h"

struct audit_options {
    bool deep;
    const char *head; /* the hash of a record that must be in the chain, or NULL */
    EVP_PKEY *key;    /* must have signed the newest record, and all since the first that it has */
    /* Is told how far a deep check is, in the form of a mount's status. May be NULL. */
    const struct task_observer *observer;
    const GPtrArray *views; /* findings outside of them are not named: see ops/views.h */
    bool is_replayed; /* the journal has just been built from the store, so it has the store's bytes
                       */
};

/* Adds an object with "what", "path" and "detail" to the report's "findings" for each thing that is
 * wrong, and sets "commit", "head", "signed_from" and "unchecked". With a NULL store only the
 * journal's own chain and invariants are checked. Called without the journal's lock. */
struct error *audit(struct journal *journal, struct store *store,
                    const struct audit_options *options, json_t *report);
