#include "volume/nearest.h"

#include <glib.h>
#include <string.h>

static size_t edit_distance(const char *a, const char *b)
{
    size_t length = strlen(b);
    g_autofree size_t *row = g_new(size_t, length + 1);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (size_t i = 0; a[i]; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t best = MIN(MIN(row[j], row[j - 1]) + 1, diagonal + (a[i] != b[j - 1]));
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[length];
}

/* "password" is nearer to "password_file" than five more letters would suggest. */
void nearest_offer(struct nearest *nearest, const char *word)
{
    g_autofree char *typed = g_ascii_strdown(nearest->typed, (gssize)strnlen(nearest->typed, 64));
    size_t distance = edit_distance(typed, word);
    if (strlen(typed) >= 4 && g_str_has_prefix(word, typed))
        distance = MIN(distance, 2);
    if (!nearest->best || distance < nearest->distance)
        *nearest = (struct nearest){nearest->typed, word, distance};
}
