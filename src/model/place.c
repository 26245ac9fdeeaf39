#include "model/place.h"

#include <limits.h>
#include <string.h>

#include "base/clock.h"
#include "base/scope.h"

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

GHashTable *places_by_path(const GPtrArray *places)
{
    GHashTable *table = g_hash_table_new(g_str_hash, g_str_equal);
    FOR_EACH(struct place, place, places)
        g_hash_table_insert(table, place->path, place);
    return table;
}

char *place_key(const struct place *place)
{
    const char *plus = place->kind == PLACE_PACKED ? strrchr(place->path, '+') : NULL;
    return plus ? g_strndup(place->path, plus - place->path) : g_strdup(place->path);
}

char *place_conflict_path(const char *path, unsigned count)
{
    g_autoptr(GDateTime) now = g_date_time_new_from_unix_utc(clock_wall() / SECOND);
    g_autofree char *time = g_date_time_format(now, "%Y%m%dT%H%M%SZ");
    const char *name = path_name(path), *end = name + strnlen(name, NAME_MAX - 32);
    while (end > name && (*end & 0xc0) == 0x80)
        end--;
    return g_strdup_printf("%.*s.conflict-%s%s%.0u", (int)(end - path), path, time,
                           count ? "-" : "", count);
}
