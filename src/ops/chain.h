/* The half of an audit that checks records, notes, signatures and checkpoints. Only ops/audit.c
 * calls it. Its lock guards the findings of all reports, and is a leaf. */
#pragma once

#include "ops/audit.h"

struct auditor {
    struct journal *journal;
    struct store *store;
    const struct audit_options *options;
    struct pool *pool;
    json_t *report;
};

void audit_add_finding(const struct auditor *auditor, const char *what, const char *path,
                       const char *detail);
struct error *audit_chain(const struct auditor *auditor);
