/* Requests, replies and reports are JSON objects. These read and write their fields. */
#pragma once

#include "format/lines.h"

/* A field that is missing or of another type is 0, false or NULL. */
static inline int64_t number_in(json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static inline bool flag_in(json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

char *text_in(json_t *object, const char *key);

/* For output: text that is not UTF-8 is spelled with \xNN. NULL is left out. */
void put_readable(json_t *object, const char *key, const char *text);

/* Appends an object with "what" and "path" to a list of changes, and returns that object. */
json_t *changes_add(json_t *changes, const char *what, const char *path);
