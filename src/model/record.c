#include "model/record.h"

#include "base/scope.h"

static void record_version_free(void *pointer)
{
    g_bytes_unref(((struct record_version *)pointer)->sums);
    sums_patch_free(((struct record_version *)pointer)->patch);
    g_free(pointer);
}

struct record *record_new(void)
{
    return NEW(struct record, .events = g_ptr_array_new_with_free_func(g_free),
               .strings = g_string_chunk_new(4096),
               .versions = g_ptr_array_new_with_free_func(record_version_free),
               .nodes = g_ptr_array_new_with_free_func(record_node_free), .steps = steps_new(),
               .attempts = g_array_new(FALSE, FALSE, sizeof(struct failed_attempt)));
}

void record_free(struct record *record)
{
    if (!record)
        return;
    g_free(record->markers);
    g_ptr_array_unref(record->events);
    g_string_chunk_free(record->strings);
    g_ptr_array_unref(record->versions);
    g_ptr_array_unref(record->nodes);
    g_ptr_array_unref(record->steps);
    g_array_unref(record->attempts);
    g_free(record);
}

void record_add_event(struct record *record, const struct event *event)
{
    struct event *copy = g_memdup2(event, sizeof *event);
    const char **strings[] = {&copy->op, &copy->path, &copy->to, &copy->sha256, &copy->detail};
    for (size_t i = 0; i < G_N_ELEMENTS(strings); i++)
        if (*strings[i])
            *strings[i] = g_string_chunk_insert(record->strings, *strings[i]);
    g_ptr_array_add(record->events, copy);
}

void record_add_version(struct record *record, const struct version *version, GBytes *sums)
{
    g_ptr_array_add(record->versions, NEW(struct record_version, *version, sums, NULL));
}

struct record_node *record_node_new(int64_t ino)
{
    return NEW(struct record_node, .node.ino = ino,
               .names = g_ptr_array_new_with_free_func(entry_free), .xattrs = xattrs_new(),
               .places = places_new(), .unlinked = g_ptr_array_new_with_free_func(entry_free),
               .dropped_xattrs = g_ptr_array_new_with_free_func(g_free));
}

void record_node_free(void *pointer)
{
    struct record_node *item = pointer;
    g_free(item->target);
    g_ptr_array_unref(item->names);
    g_ptr_array_unref(item->xattrs);
    g_ptr_array_unref(item->places);
    g_ptr_array_unref(item->unlinked);
    g_ptr_array_unref(item->dropped_xattrs);
    g_free(item);
}

void record_add_attempt(struct record *record, int64_t time, const char *error)
{
    struct failed_attempt attempt = {time,
                                     g_string_chunk_insert(record->strings, error ? error : "")};
    g_array_append_val(record->attempts, attempt);
}
