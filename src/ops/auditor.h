/* Shared by the two halves of an audit: audit.c for files, and chain.c for history. */
#pragma once

#include "base/pool.h"
#include "ops/audit.h"

struct auditor {
    struct journal *journal;
    struct store *store;
    const struct audit_options *options;
    struct pool *pool;

    pthread_mutex_t lock;
    json_t *report;
    int64_t files_left, bytes, bytes_read, next_progress;
};

void audit_add_finding(struct auditor *auditor, const char *what, const char *path,
                       const char *detail);
struct error *audit_chain(struct auditor *auditor);
