#include "model/sums_patch.h"

#include <string.h>

#include "base/scope.h"
#include "model/version.h"

/* A run takes as much text as so many checksums, so a shorter gap does not end it. */
#define SHORTEST_GAP 2

static void run_free(void *run)
{
    g_bytes_unref(((struct sums_run *)run)->sums);
    g_free(run);
}

struct sums_patch *sums_patch_new(int64_t base)
{
    return NEW(struct sums_patch, base, g_ptr_array_new_with_free_func(run_free));
}

void sums_patch_free(struct sums_patch *patch)
{
    if (patch)
        g_ptr_array_unref(patch->runs);
    g_free(patch);
}

void sums_patch_add(struct sums_patch *patch, int64_t block, GBytes *sums)
{
    g_ptr_array_add(patch->runs, NEW(struct sums_run, block, sums));
}

static int64_t count_of(GBytes *sums)
{
    return (int64_t)(g_bytes_get_size(sums) / SUM_SIZE);
}

static const guint8 *sum_at(GBytes *sums, int64_t block)
{
    return (const guint8 *)g_bytes_get_data(sums, NULL) + block * SUM_SIZE;
}

static bool differs(GBytes *earlier, GBytes *sums, int64_t block)
{
    return block >= count_of(earlier) ||
           memcmp(sum_at(earlier, block), sum_at(sums, block), SUM_SIZE) != 0;
}

struct sums_patch *sums_patch_between(int64_t base, GBytes *earlier, GBytes *sums)
{
    struct sums_patch *patch = sums_patch_new(base);
    int64_t told = 0;
    for (int64_t first = 0, end; first < count_of(sums); first = end) {
        end = first + 1;
        if (!differs(earlier, sums, first))
            continue;
        for (int64_t next = end; next < MIN(count_of(sums), end + SHORTEST_GAP); next++)
            if (differs(earlier, sums, next))
                end = next + 1;
        sums_patch_add(patch, first,
                       g_bytes_new_from_bytes(sums, first * SUM_SIZE, (end - first) * SUM_SIZE));
        told += end - first;
    }
    if (told == count_of(sums))
        g_clear_pointer(&patch, sums_patch_free);
    return patch;
}

/* Appends those of `earlier` up to the block. */
static bool fill_up_to(GByteArray *sums, GBytes *earlier, int64_t block)
{
    int64_t next = sums->len / SUM_SIZE;
    if (next >= block || block > count_of(earlier))
        return next == block;
    g_byte_array_append(sums, sum_at(earlier, next), (block - next) * SUM_SIZE);
    return true;
}

GBytes *sums_patch_apply(const struct sums_patch *patch, GBytes *earlier, int64_t blocks)
{
    g_autoptr(GByteArray) sums = g_byte_array_new();
    FOR_EACH(struct sums_run, run, patch->runs) {
        if (!fill_up_to(sums, earlier, run->block))
            return NULL;
        g_byte_array_append(sums, g_bytes_get_data(run->sums, NULL),
                            count_of(run->sums) * SUM_SIZE);
    }
    return fill_up_to(sums, earlier, blocks) ? g_byte_array_free_to_bytes(g_steal_pointer(&sums))
                                             : NULL;
}
