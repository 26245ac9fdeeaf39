/* Frees what the store no longer needs. See ops/task.h for who calls. */
#pragma once

#include "ops/task.h"

struct gc_options {
    bool dry_run;
    bool any_writer; /* also sweep what earlier writers have left in staging */
    bool checkpoint; /* also write one */
    bool prune;      /* also prune the records that are older than `history` */
    int64_t history;
    bool expire; /* also give up kept content that would expire `within` this time */
    int64_t within;
};

/* Appends a change for each thing that is not needed. */
struct error *gc_run(const struct task *task, const struct gc_options *options, json_t *changes);
