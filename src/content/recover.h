/* What happens to local content at start-up, after a clean end, a crash or a power cut alike. It
 * runs before any other thread, and has no lock. */
#pragma once

#include "content/content.h"

struct error *content_recover(struct content *content);
