/* Puts bytes that no file shows, and that nobody has asked to delete, into the state's set-aside
 * directory, and says so in a notice. It has no state and no lock. */
#pragma once

#include "content/content.h"

/* Makes the directory ahead, since a start on a full disk could not. */
void aside_prepare(const struct content *content);

/* In a transaction, for a draft that will never be sealed. `why` begins the notice. The row stays
 * for as long as the file does, to keep what the draft has spilled. */
struct error *aside_draft(struct content *content, struct draft_row *draft, const char *why);

/* In a transaction, for a spool file that the journal knows nothing of. */
struct error *aside_unknown(struct content *content, int64_t id);

/* Without the journal's lock. Writes what the copy of a damaged journal knows of files that the
 * journal has lost to that copy's directory, under their names. */
struct error *aside_lost_files(struct content *content, const char *copy);
