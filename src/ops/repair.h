/* Uploads again what an audit has found missing or changed. See ops/task.h for who calls. */
#pragma once

#include "ops/task.h"

/* Takes the report of ops/audit.h, and moves what it has put back from "findings" to "repaired". */
struct error *repair(const struct task *task, json_t *report);
