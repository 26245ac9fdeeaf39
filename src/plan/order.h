/* Puts markers in the order in which they were made, with the steps that must run between them.
 *
 * New names come first, since a file that is early does no harm. A replacement or a rename keeps
 * its turn. A deletion is put off for as long as it can be: up to a marker that must not stand
 * beside the file, or else to the end. So whatever a program has deleted after a marker goes after
 * it, even if the commit skips that marker for a later one. Steps whose scopes do not meet share
 * waves. */
#pragma once

#include "plan/plan.h"

/* It borrows the turns and the steps. Each step has its paths and its turn when it is added. */
struct order *order_new(const struct turns *turns);
void order_free(struct order *order);
typedef struct order order_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(order_t, order_free)

/* A marker gets the name of `wanted`. `renews` says that its scope's content is replaced. */
void order_add_arrival(struct order *order, struct step *step, const struct place *wanted,
                       bool renews);
/* Any other step for a file. */
void order_add(struct order *order, struct step *step);
/* Besides, for a step that puts an inbox's input away. */
void order_note_input(struct order *order, struct step *step);

/* Gives the steps that must run among the markers this phase, and waves from `first_wave` on. */
void order_apply(struct order *order, enum step_phase phase, int first_wave);
