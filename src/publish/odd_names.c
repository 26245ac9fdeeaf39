#include "publish/odd_names.h"

#include "base/scope.h"

#define NON_ASCII 0x80

static bool is_usual(char byte)
{
    return g_ascii_isalnum(byte) || strchr("/._-=, ", byte);
}

static bool is_odd(const char *path)
{
    const char *end = path;
    while (*end && is_usual(*end))
        end++;
    return *end || end - path > STORE_SHORT_PATH;
}

GPtrArray *odd_names_of(const struct cut *cut)
{
    GPtrArray *odd = g_ptr_array_new();
    g_autoptr(GHashTable) present = g_hash_table_new(g_str_hash, g_str_equal);
    FOR_EACH(struct place, place, cut->before)
        if (is_odd(place->path))
            g_hash_table_add(present, place->path);
    FOR_EACH(struct place, place, cut->after)
        if (place->ino && (cut->rules.renames || place->kind == PLACE_FILE) &&
            is_odd(place->path) && !g_hash_table_contains(present, place->path))
            g_ptr_array_add(odd, place);
    return odd;
}

static size_t longest_name(const char *path)
{
    size_t longest = 0;
    for (size_t length = 0; *path; path++) {
        length = *path == '/' ? 0 : length + 1;
        longest = MAX(longest, length);
    }
    return longest;
}

static struct place *find_longest(const GPtrArray *places, size_t (*measure)(const char *))
{
    struct place *longest = NULL;
    FOR_EACH(struct place, place, places)
        if (measure(place->path) > (longest ? measure(longest->path) : STORE_SHORT_PATH))
            longest = place;
    return longest;
}

static void add_once(GPtrArray *samples, struct place *place)
{
    if (place && !g_ptr_array_find(samples, place, NULL))
        g_ptr_array_add(samples, place);
}

static GPtrArray *choose_samples(const GPtrArray *places)
{
    GPtrArray *samples = g_ptr_array_new();
    bool seen[NON_ASCII + 1] = {false};
    add_once(samples, find_longest(places, strlen));
    add_once(samples, find_longest(places, longest_name));
    FOR_EACH(struct place, place, places) {
        for (const char *at = place->path; *at; at++) {
            bool *known = &seen[MIN((unsigned char)*at, NON_ASCII)];
            add_once(samples, *known || is_usual(*at) ? NULL : place);
            *known = true;
        }
    }
    return samples;
}

/* Where the store gives no answer, the steps will find out. */
void odd_names_try(struct store *store, const GPtrArray *places, GPtrArray *refused)
{
    g_autoptr(GPtrArray) samples = choose_samples(places);
    FOR_EACH(struct place, place, samples) {
        struct error *error = store_look(store, place->path, &(struct store_item){0});
        if (error_is(error, ERROR_PERMANENT))
            g_ptr_array_add(refused, NEW(struct held, place_copy(place), error, NULL));
        else
            error_free(error);
    }
}
