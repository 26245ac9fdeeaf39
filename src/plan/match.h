/* The planner's first half: which old thing becomes which new one, and what stands in the way. */
#pragma once

#include "plan/plan.h"

struct wanted;

/* Something that is on the store. */
struct present {
    const struct place *place;
    const char *carried; /* its path once the directories above it have moved */
    const char *final;   /* for a directory: what the paths below it are carried to */
    bool unsettled;      /* a directory above it moves or is cleared, so its path will not last */
    bool cleared;        /* its name must be free before anything new arrives */
    bool stays;          /* it is in the new state just where it is carried */
    bool moves;          /* it is the source of something elsewhere */
    bool is_shared;      /* a step has `place` itself as its source */
    bool lingers;        /* its name must not be empty before its successor comes */
    const struct present *mover; /* the nearest directory above it that moves */
    struct present *next_offer;  /* another file with its version that can get a new name */
    struct wanted *successor;    /* the file that replaces it, or the directory that it becomes */
    struct place *gathered;      /* where the planner's second half has put it meanwhile */
    bool is_copied;              /* to the attic by that half, whatever the store */
};

/* Something that is to be there. */
struct wanted {
    const struct place *place;
    struct present *source;   /* NULL for a new directory or a file that must be staged */
    struct present *occupant; /* what lies under its name and is not cleared */
    bool renews;              /* it is a marker whose scope's content is replaced */
};

struct match {
    const struct plan_rules *rules;
    GPtrArray *present;        /* parents before children */
    GPtrArray *wanted;         /* in the order of `after` */
    GHashTable *wanted_by_key; /* only while the match is made */
    GStringChunk *paths;       /* those that no place has */
};

struct match *match_new(const GPtrArray *before, const GPtrArray *after,
                        const struct plan_rules *rules);
void match_free(struct match *match);
typedef struct match match_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(match_t, match_free)

/* When it lost its name, or that got other content. */
int64_t turn_of_leaving(const struct turns *turns, const struct present *item);

static inline bool is_directory(const struct place *place)
{
    return place->kind == PLACE_DIRECTORY;
}
