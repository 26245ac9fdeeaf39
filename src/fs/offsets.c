#include "fs/offsets.h"

#include <string.h>

#include "base/scope.h"
#include "base/shelf.h"

#define PAGE_NAMES 1024

struct offsets {
    struct shelf *shelf;
    GArray *pieces; /* for each page that has been put away, its number on the shelf */
    size_t count, page;
    GPtrArray *names; /* of that page */
    bool changed;
};

struct offsets *offsets_new(const char *directory)
{
    return NEW(struct offsets, shelf_new(directory), g_array_new(FALSE, TRUE, sizeof(unsigned)),
               .names = g_ptr_array_new_with_free_func(g_free));
}

void offsets_free(struct offsets *offsets)
{
    shelf_free(offsets->shelf);
    g_array_unref(offsets->pieces);
    g_ptr_array_unref(offsets->names);
    g_free(offsets);
}

size_t offsets_count(const struct offsets *offsets)
{
    return offsets->count;
}

static void put_page_away(struct offsets *offsets)
{
    GString *text = g_string_new(NULL);
    FOR_EACH(char, name, offsets->names)
        g_string_append_len(text, name, (gssize)strlen(name) + 1);
    g_array_set_size(offsets->pieces, MAX(offsets->pieces->len, offsets->page + 1));
    g_array_index(offsets->pieces, unsigned, offsets->page) =
        shelf_put(offsets->shelf, g_string_free_to_bytes(text));
    offsets->changed = false;
}

static struct error *turn_to(struct offsets *offsets, size_t page)
{
    g_autoptr(GBytes) text = NULL;
    if (page == offsets->page)
        return NULL;
    if (offsets->changed)
        put_page_away(offsets);
    if (page < offsets->pieces->len)
        TRY(shelf_get(offsets->shelf, g_array_index(offsets->pieces, unsigned, page), &text));
    offsets->page = page;
    g_ptr_array_set_size(offsets->names, 0);
    size_t size = 0;
    const char *names = text ? g_bytes_get_data(text, &size) : NULL;
    for (size_t at = 0; at < size; at += strlen(names + at) + 1)
        g_ptr_array_add(offsets->names, g_strdup(names + at));
    return NULL;
}

struct error *offsets_get(struct offsets *offsets, size_t index, const char **name)
{
    TRY(turn_to(offsets, index / PAGE_NAMES));
    *name = offsets->names->pdata[index % PAGE_NAMES];
    return NULL;
}

struct error *offsets_set(struct offsets *offsets, size_t index, const char *name)
{
    TRY(turn_to(offsets, index / PAGE_NAMES));
    if (index == offsets->count) {
        g_ptr_array_add(offsets->names, NULL);
        offsets->count++;
    }
    char **slot = (char **)&offsets->names->pdata[index % PAGE_NAMES];
    offsets->changed |= g_strcmp0(*slot, name) != 0;
    g_free(*slot);
    *slot = g_strdup(name);
    return NULL;
}
