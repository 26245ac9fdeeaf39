#include "model/step.h"

const char *const step_op_names[] = {"mkdir", "move", "copy", "unpack", "finish", "keep", "delete"};
const char *const step_phase_names[] = {"gather",  "directories", "new",
                                        "replace", "markers",     "retire"};
const char *const step_outcome_names[] = {"pending", "done", "parked", "lost"};

static void step_free(void *pointer)
{
    struct step *step = pointer;
    place_free(step->from);
    place_free(step->replaces);
    g_free(step->to);
    g_free(step->stamp);
    g_free(step->checked);
    g_free(step->cause);
    g_free(step);
}

GPtrArray *steps_new(void)
{
    return g_ptr_array_new_with_free_func(step_free);
}

const char *step_path(const struct step *step)
{
    bool hidden = step->to && path_is_hidden(step->to);
    return step->to && !(hidden && step->from) ? step->to : step->from->path;
}

static bool is_visible_file(const struct place *place)
{
    return place && place->kind == PLACE_FILE && !path_is_hidden(place->path);
}

bool step_destroys(const struct step *step)
{
    return is_visible_file(step->replaces) ||
           ((step->op == STEP_DELETE || step->op == STEP_MOVE) && is_visible_file(step->from));
}

bool step_brings_marker(const struct step *step)
{
    return step->scope > 0 && step->from && step->to && !path_is_hidden(step->to);
}
