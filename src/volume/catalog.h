/* The named volumes, as the configuration files have them. See stagefs.conf(5). */
#pragma once

#include "volume/config.h"

#define MAX_VOLUME_NAME 48

struct volume_line {
    int number;
    char *key, *value;
};

struct named_volume {
    char *name; /* in lower case */
    char *file;
    GPtrArray *lines; /* struct volume_line */
};

/* An empty array of struct named_volume. */
GPtrArray *catalog_new(void);

/* Adds the volumes in one file's text. Only the syntax is checked, so that a wrong value stops no
 * other volume. */
struct error *catalog_parse(GPtrArray *catalog, const char *file, const char *text);

/* Adds the volumes of the user's files and of the system's, in the order in which they count. */
struct error *catalog_read(GPtrArray *catalog);

/* The first of that name, or NULL. The name may end in ":". */
const struct named_volume *catalog_find(const GPtrArray *catalog, const char *name);

/* Says that there is no such volume, and names the nearest. */
struct error *catalog_lacks(const GPtrArray *catalog, const char *name);

/* named.c */
struct error *named_volume_apply(const struct named_volume *volume, struct config *config);
