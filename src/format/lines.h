/* JSON Lines whose last line is the SHA-256 of all before it, and typed access to their fields. */
#pragma once

#include <jansson.h>

#include "base/digest.h"
#include "base/error.h"

/* Each of these leaves out a value that is 0, false or NULL. */
void field_put_number(json_t *object, const char *key, int64_t value);
void field_put_flag(json_t *object, const char *key, bool value);
/* Text that is not UTF-8 becomes {"base64": ...}. */
void field_put_text(json_t *object, const char *key, const char *value);
void field_put_bytes(json_t *object, const char *key, GBytes *value);
/* As "sha256:<hex>". */
void field_put_hash(json_t *object, const char *key, const char *hex);

/* Appends a line and frees the object. */
void lines_add(GString *text, json_t *object);
/* Appends a line with the signature of all before it, which has this hash. */
void lines_sign(GString *text, const struct sha256 *hash, EVP_PKEY *key);
/* Whether that line comes just before the last, and this key has made it. */
bool lines_are_signed(GBytes *text, EVP_PKEY *key);
/* Appends the last line, given the hash of all before it. */
void lines_end(GString *text, const struct sha256 *hash);
/* Appends the last line and frees the string. */
GBytes *lines_finish(GString *text, struct sha256 *hash);

/* Reads fields and remembers the first one that is wrong. A missing field is 0, false or NULL. */
struct fields {
    json_t *object;
    const char **wrong;
};

void field_require(struct fields fields, const char *key, bool valid);
int64_t field_number(struct fields fields, const char *key, int64_t least, int64_t most);
bool field_flag(struct fields fields, const char *key);
char *field_text(struct fields fields, const char *key);
GBytes *field_bytes(struct fields fields, const char *key);
struct sha256 field_hash(struct fields fields, const char *key);
/* The index of the field's text among `count` names. */
unsigned field_choice(struct fields fields, const char *key, const char *const *names,
                      unsigned count);
/* The object, or an array's element; its `object` is NULL if there is none. */
struct fields field_object(struct fields fields, const char *key);
struct fields field_element(struct fields fields, const char *key, size_t index);

/* Checks the format's version, the last line's hash and the limits, and visits the other lines. */
struct error *lines_read(GBytes *text, struct sha256 *hash,
                         void (*visit)(void *context, struct fields line, size_t index),
                         void *context);
