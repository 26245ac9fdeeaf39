/* Requests, replies and reports are JSON objects. These read and write their fields. */
#pragma once

#include "base/clock.h"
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

/* The steady time at which a request's timeout ends. Both may be NEVER. */
static inline int64_t deadline_after(int64_t timeout)
{
    return timeout == NEVER ? NEVER : clock_steady() + timeout;
}

char *text_in(json_t *object, const char *key);
/* Empty if missing. */
GBytes *bytes_in(json_t *object, const char *key);
/* For text that is UTF-8, such as a word of the protocol. It is borrowed, and "" if missing. */
const char *word_in(json_t *object, const char *key);
bool has_word(json_t *object, const char *key, const char *word);

/* Runs the body with `json_t *name` set to each element of an array, which may be NULL. */
#define FOR_ITEMS(name, array)                                                                     \
    for (json_t *name = NULL, *name##_index = NULL;                                                \
         (name = json_array_get(array, GPOINTER_TO_SIZE(name##_index)));                           \
         name##_index = GSIZE_TO_POINTER(GPOINTER_TO_SIZE(name##_index) + 1))

/* For output: text that is not UTF-8 is spelled with \xNN. NULL is left out. */
void put_readable(json_t *object, const char *key, const char *text);
void put_time(json_t *object, const char *key, int64_t time);
/* Adds an empty array, and returns it borrowed. */
json_t *put_list(json_t *object, const char *key);
/* Adds the members of an object that is given as to json_pack, and returns the first. */
json_t *put_packed(json_t *object, const char *format, ...);

/* Appends an empty object to an array, and returns it borrowed. */
json_t *list_add(json_t *list);
/* Appends an object with "what" and "path" to a list of changes, and returns that object. */
json_t *changes_add(json_t *changes, const char *what, const char *path);
