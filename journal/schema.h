/* The journal's tables: how they are made, and how those of an older format become them. For the
 * files of this directory, while they open a journal and nobody else has it. */
#pragma once

#include "journal/journal.h"

#define JOURNAL_APPLICATION_ID 1400129139 /* "StFs" */

/* Each of these is one transaction. Nothing may be uncommitted. */
struct error *schema_create(struct journal *journal);
struct error *schema_migrate(struct journal *journal);
