/* The end of local bytes. A file leaves the spool only on evidence: a flushed row that says that it
 * is retired, or that the store has it. Any thread calls this, without the journal's lock. It has
 * no state. */
#pragma once

#include "content/content.h"

/* The part of content_sweep that deletes no version. */
struct error *sweep_spool(struct content *content);
