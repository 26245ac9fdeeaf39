/* The steps of a commit that did not succeed, and the later ones that they hold up. */
#pragma once

#include "model/step.h"

struct obstacles *obstacles_new(bool folds_case);
void obstacles_free(struct obstacles *obstacles);
void obstacles_add(struct obstacles *obstacles, const struct step *failed);
bool obstacles_block(const struct obstacles *obstacles, const struct step *step);

/* Once a step of a transaction is refused, its later ones wait too, so that nothing old is replaced
 * or deleted. These two say what belongs to one: an inode, and what lay below a path that it has
 * moved. */
void obstacles_bind_inode(struct obstacles *obstacles, int64_t transaction, int64_t ino);
void obstacles_bind_path(struct obstacles *obstacles, int64_t transaction, const char *path);
/* What has been gathered has no name, so its steps never wait for their transaction. */
void obstacles_note_gathering(struct obstacles *obstacles, const struct step *step);
