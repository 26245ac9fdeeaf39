/* A version's block checksums as their difference from those of another. Pure functions. */
#pragma once

#include <glib.h>
#include <stdint.h>

struct sums_run {
    int64_t block;
    GBytes *sums; /* of that block and the next ones */
};

struct sums_patch {
    int64_t base; /* a version */
    GPtrArray *runs;
};

struct sums_patch *sums_patch_new(int64_t base);
void sums_patch_free(struct sums_patch *patch);
/* Takes `sums`. */
void sums_patch_add(struct sums_patch *patch, int64_t block, GBytes *sums);

/* NULL if the two have nothing in common that is worth leaving out. */
struct sums_patch *sums_patch_between(int64_t base, GBytes *earlier, GBytes *sums);
/* NULL unless the runs are in order, and each of the blocks gets a checksum. */
GBytes *sums_patch_apply(const struct sums_patch *patch, GBytes *earlier, int64_t blocks);
