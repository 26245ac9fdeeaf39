/* Decides, between the matching of names and that of contents, which markers leave the store before
 * anything else in their scope changes, and which must never leave it. */
#pragma once

#include "plan/match.h"

void match_markers(const struct match *match);
