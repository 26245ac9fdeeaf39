#include "content/layers.h"

#include "base/scope.h"

#define MAX_LAYOUTS 64

struct layers {
    struct journal *journal;
    GHashTable *layouts; /* of the versions that were resolved last */
    int64_t epoch;
};

struct layers *layers_new(struct journal *journal)
{
    return NEW(struct layers, journal,
               g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref), 0);
}

void layers_free(struct layers *layers)
{
    g_hash_table_unref(layers->layouts);
    g_free(layers);
}

static void paint_version(struct layers *layers, GArray *layout, const struct version *version)
{
    layout_truncate(layout, version->whole ? 0 : version->base_size);
    if (version->whole) {
        layout_paint(layout, (struct extent){0, version->size, version->id, 0});
        return;
    }
    g_autoptr(GArray) extents = extents_of(layers->journal, version->id);
    for (unsigned i = 0; i < extents->len; i++)
        layout_paint(layout, *layout_at(extents, i));
}

/* Only a damaged journal has one. Sooner or later it leads back to the middle of the chain. */
static bool closes_loop(const GArray *chain, int64_t id)
{
    return g_array_index(chain, struct version, chain->len / 2).id == id;
}

/* A file that is sealed again and again takes over the layout of its previous version, so that
 * each seal costs only its own extents. */
static GArray *build_layout(struct layers *layers, const struct version *top)
{
    g_autoptr(GArray) chain = g_array_new(FALSE, FALSE, sizeof(struct version));
    void *layout = NULL;
    struct version version = *top;
    do
        g_array_append_val(chain, version);
    while (version.base && !closes_loop(chain, version.base) &&
           !g_hash_table_steal_extended(layers->layouts, GSIZE_TO_POINTER(version.base), NULL,
                                        &layout) &&
           version_get(layers->journal, version.base, &version));
    layout = layout ?: layout_new();
    for (unsigned i = chain->len; i-- > 0;)
        paint_version(layers, layout, &g_array_index(chain, struct version, i));
    return layout;
}

GArray *layers_resolve(struct layers *layers, int64_t id, int64_t start, int64_t size)
{
    struct version version;
    if (!version_get(layers->journal, id, &version))
        return NULL;
    if (version.whole)
        return layout_of(id, start, size);
    if (layers->epoch != versions_epoch(layers->journal) ||
        g_hash_table_size(layers->layouts) > MAX_LAYOUTS)
        g_hash_table_remove_all(layers->layouts);
    layers->epoch = versions_epoch(layers->journal);
    GArray *layout = g_hash_table_lookup(layers->layouts, GSIZE_TO_POINTER(id));
    if (!layout) {
        layout = build_layout(layers, &version);
        g_hash_table_insert(layers->layouts, GSIZE_TO_POINTER(id), layout);
        if (journal_has_failed(layers->journal))
            layers->epoch = -1; /* rows may be missing from it */
    }
    GArray *slice = layout_of(0, start, size);
    layout_paint_range(slice, layout, start, size);
    return slice;
}
