/* The steps of a commit that did not succeed, and the later ones that they hold up. */
#pragma once

#include "model/step.h"

struct obstacles *obstacles_new(bool folds_case);
void obstacles_free(struct obstacles *obstacles);
void obstacles_add(struct obstacles *obstacles, const struct step *failed);
bool obstacles_block(const struct obstacles *obstacles, const struct step *step);
