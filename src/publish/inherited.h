/* Stamps that the first release took, which did not mark the unproven ones. */
#pragma once

#include "publish/publisher.h"

/* Marks those that may have been taken within their tick, once for the volume: the next records
 * carry the marks, and say so. For a writer that has caught up, without the journal's lock. */
struct error *inherited_mark_stamps(struct publisher *publisher);
