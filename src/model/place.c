#include "model/place.h"

#include <string.h>

const char *const place_kind_names[] = {"directory", "file", "packed", "upload"};

struct place *place_copy(const struct place *place)
{
    struct place *copy = g_memdup2(place, sizeof *place);
    copy->path = g_strdup(place->path);
    copy->stamp = g_strdup(place->stamp);
    copy->upload = g_strdup(place->upload);
    copy->target = g_strdup(place->target);
    copy->sharers = 0;
    return copy;
}

struct place *place_share(const struct place *place)
{
    struct place *shared = (struct place *)place;
    shared->sharers++;
    return shared;
}

void place_free(void *pointer)
{
    struct place *place = pointer;
    if (!place || place->sharers-- > 0)
        return;
    g_free(place->path);
    g_free(place->stamp);
    g_free(place->upload);
    g_free(place->target);
    g_free(place);
}

GPtrArray *places_new(void)
{
    return g_ptr_array_new_with_free_func(place_free);
}

char *place_key(const struct place *place)
{
    const char *plus = place->kind == PLACE_PACKED ? strrchr(place->path, '+') : NULL;
    return plus ? g_strndup(place->path, plus - place->path) : g_strdup(place->path);
}
