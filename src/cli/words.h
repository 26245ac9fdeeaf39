/* What a word on the command line means as a path: one here, one in the volume of --store, or one
 * in a named volume. */
#pragma once

#include "base/error.h"

enum word {
    WORD_PLAIN,      /* no path of a volume */
    WORD_LOCAL,      /* a path here, also with --store */
    WORD_FILE,       /* it may be local, so a volume's name needs its colon */
    WORD_NAME,       /* in a volume; it need not exist */
    WORD_PLACE,      /* in a volume, where it must exist */
    WORD_SOURCE,     /* of history: a volume's name alone stands for its store */
    WORD_MOUNTPOINT, /* never with --store */
};

/* Replaces a word, unless it is NULL, by a path on a mount or one as in path_in_volume. Any other
 * stays what it is. */
struct error *word_resolve(char **word, enum word kind);

/* A path as it can be typed again. */
char *word_of_path(const char *path);
