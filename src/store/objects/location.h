/* The parts of an object store's address: a server, and a prefix for all keys. No message repeats
 * them, because a mistaken one may hold a secret. */
#pragma once

#include <string.h>

#include "store/store.h"

struct endpoint {
    char *scheme;    /* "http" or "https" */
    char *host;      /* an IPv6 address has no brackets */
    char *authority; /* as in a Host header */
    char *path;      /* escaped, without a slash at its end */
};

/* Leaves the endpoint as it is after an error. */
struct error *endpoint_parse(const char *url, struct endpoint *endpoint);
void endpoint_clear(struct endpoint *endpoint);

/* Gives "", or a path with one slash at its end and none at its start. */
struct error *location_parse_prefix(const char *path, char **prefix);

/* Refuses what is no key of an object. It may end in "/". */
struct error *location_check_key(const char *key);

/* An environment variable that is set and not empty; else NULL. */
const char *location_variable(const char *name);

static inline bool location_consists_of(const char *text, const char *letters)
{
    return *text && !text[strspn(text, letters)];
}
