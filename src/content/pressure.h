/* What happens when local room runs out: an application waits while open files spill and the
 * publisher gets on, and is refused once neither makes room. Its functions for others are in
 * content.h.
 *
 * Any thread calls it, without any lock of the content or the journal. It has no lock. */
#pragma once

#include "content/content.h"

struct pressure *pressure_new(const struct store *store);
void pressure_free(struct pressure *pressure);

/* Evicts until the journal has its reserve, or nothing is left to evict. */
struct error *pressure_renew_reserve(struct content *content, bool *whole);
