#include "format/lines.h"

#include <inttypes.h>
#include <string.h>

#include "base/signature.h"
#include "format/record.h"

#define HASH_PREFIX "sha256:"
#define TRAILER_FORMAT "{\"end\":\"" HASH_PREFIX "%s\"}\n"
#define TRAILER_SIZE (sizeof TRAILER_FORMAT - sizeof "%s" + 64)

void field_put_number(json_t *object, const char *key, int64_t value)
{
    if (value)
        json_object_set_new_nocheck(object, key, json_integer(value));
}

void field_put_flag(json_t *object, const char *key, bool value)
{
    if (value)
        json_object_set_new_nocheck(object, key, json_true());
}

void field_put_bytes(json_t *object, const char *key, GBytes *value)
{
    if (!value)
        return;
    g_autofree char *text = g_base64_encode(g_bytes_get_data(value, NULL), g_bytes_get_size(value));
    json_object_set_new_nocheck(object, key, json_string_nocheck(text));
}

void field_put_text(json_t *object, const char *key, const char *value)
{
    if (!value)
        return;
    json_t *text = json_string(value);
    if (!text) {
        g_autoptr(GBytes) bytes = g_bytes_new_static(value, strlen(value));
        text = json_object();
        field_put_bytes(text, "base64", bytes);
    }
    json_object_set_new_nocheck(object, key, text);
}

void field_put_hash(json_t *object, const char *key, const char *hex)
{
    if (!hex || !*hex)
        return;
    g_autofree char *text = g_strconcat(HASH_PREFIX, hex, NULL);
    field_put_text(object, key, text);
}

static int append(const char *buffer, size_t size, void *text)
{
    g_string_append_len(text, buffer, (gssize)size);
    return 0;
}

void lines_add(GString *text, json_t *object)
{
    json_dump_callback(object, append, text, JSON_COMPACT);
    g_string_append_c(text, '\n');
    json_decref(object);
}

void lines_sign(GString *text, const struct sha256 *hash, EVP_PKEY *key)
{
    g_autoptr(GBytes) signature = signature_make(key, hash);
    json_t *line = json_object();
    field_put_bytes(line, "ed25519", signature);
    lines_add(text, line);
}

bool lines_are_signed(GBytes *text, EVP_PKEY *key)
{
    size_t size;
    const char *start = g_bytes_get_data(text, &size), *wrong = NULL;
    const char *before = size > TRAILER_SIZE ? memrchr(start, '\n', size - TRAILER_SIZE - 1) : NULL;
    if (!before)
        return false;
    size_t covered = before + 1 - start;
    json_auto_t *line = json_loadb(start + covered, size - TRAILER_SIZE - covered, 0, NULL);
    g_autoptr(GBytes) signature = field_bytes((struct fields){line, &wrong}, "ed25519");
    struct sha256 hash = sha256_of(start, covered);
    return signature && json_object_size(line) == 1 && signature_holds(key, &hash, signature);
}

void lines_end(GString *text, const struct sha256 *hash)
{
    g_string_append_printf(text, TRAILER_FORMAT, hash->hex);
}

GBytes *lines_finish(GString *text, struct sha256 *hash)
{
    *hash = sha256_of(text->str, text->len);
    lines_end(text, hash);
    return g_string_free_to_bytes(text);
}

void field_require(struct fields fields, const char *key, bool valid)
{
    if (!valid && !*fields.wrong)
        *fields.wrong = key;
}

int64_t field_number(struct fields fields, const char *key, int64_t least, int64_t most)
{
    const json_t *value = json_object_get(fields.object, key);
    int64_t number = json_integer_value(value);
    bool valid = (!value || json_is_integer(value)) && number >= least && number <= most;
    field_require(fields, key, valid);
    return valid ? number : least;
}

bool field_flag(struct fields fields, const char *key)
{
    const json_t *value = json_object_get(fields.object, key);
    field_require(fields, key, !value || json_is_boolean(value));
    return json_is_true(value);
}

GBytes *field_bytes(struct fields fields, const char *key)
{
    const json_t *value = json_object_get(fields.object, key);
    field_require(fields, key, !value || json_is_string(value));
    if (!json_is_string(value))
        return NULL;
    size_t size = 0;
    unsigned char *data = g_base64_decode(json_string_value(value), &size);
    return g_bytes_new_take(data, size);
}

char *field_text(struct fields fields, const char *key)
{
    json_t *value = json_object_get(fields.object, key);
    if (!value || json_is_string(value))
        return g_strdup(json_string_value(value));
    g_autoptr(GBytes) bytes = field_bytes((struct fields){value, fields.wrong}, "base64");
    size_t size = 0;
    const char *data = bytes ? g_bytes_get_data(bytes, &size) : NULL;
    bool valid = size > 0 && !memchr(data, '\0', size);
    field_require(fields, key, valid);
    return valid ? g_strndup(data, size) : NULL;
}

struct sha256 field_hash(struct fields fields, const char *key)
{
    struct sha256 hash = {""};
    g_autofree char *text = field_text(fields, key);
    if (!text)
        return hash;
    const char *hex = g_str_has_prefix(text, HASH_PREFIX) ? text + strlen(HASH_PREFIX) : "";
    bool valid = strlen(hex) == 64 && strspn(hex, "0123456789abcdef") == 64;
    field_require(fields, key, valid);
    g_strlcpy(hash.hex, valid ? hex : "", sizeof hash.hex);
    return hash;
}

unsigned field_choice(struct fields fields, const char *key, const char *const *names,
                      unsigned count)
{
    const char *text = json_string_value(json_object_get(fields.object, key));
    for (unsigned i = 0; text && i < count; i++)
        if (g_str_equal(text, names[i]))
            return i;
    field_require(fields, key, false);
    return 0;
}

static struct fields as_object(struct fields fields, const char *key, json_t *value)
{
    field_require(fields, key, !value || json_is_object(value));
    return (struct fields){json_is_object(value) ? value : NULL, fields.wrong};
}

struct fields field_object(struct fields fields, const char *key)
{
    return as_object(fields, key, json_object_get(fields.object, key));
}

struct fields field_element(struct fields fields, const char *key, size_t index)
{
    const json_t *array = json_object_get(fields.object, key);
    field_require(fields, key, !array || json_is_array(array));
    return as_object(fields, key, json_array_get(array, index));
}

static bool nests_too_deep(const char *line, size_t size)
{
    int depth = 0;
    bool quoted = false;
    for (size_t i = 0; i < size && depth <= RECORD_MAX_NESTING; i++) {
        if (line[i] == '\\')
            i++;
        else if (line[i] == '"')
            quoted = !quoted;
        else if (!quoted)
            depth += (line[i] == '{' || line[i] == '[') - (line[i] == '}' || line[i] == ']');
    }
    return depth > RECORD_MAX_NESTING;
}

/* Parses the line at *cursor and moves on past it. */
static struct error *parse_line(const char **cursor, const char *end, json_t **object)
{
    const char *line = *cursor, *stop = memchr(line, '\n', MIN(end - line, RECORD_MAX_LINE));
    if (!stop)
        return error_new(ERROR_DAMAGED, "it has no end within the limit of 64 MiB");
    if (nests_too_deep(line, stop - line))
        return error_new(ERROR_DAMAGED, "it nests deeper than the limit of %d levels",
                         RECORD_MAX_NESTING);
    json_error_t problem;
    *object = json_loadb(line, stop - line, 0, &problem);
    *cursor = stop + 1;
    return *object ? NULL : error_new(ERROR_DAMAGED, "it is not JSON (%s)", problem.text);
}

/* Comes first, since a newer format may end in another way. */
static struct error *check_format(const char *text, const char *end)
{
    json_auto_t *first = NULL;
    TRY(error_wrap(parse_line(&text, end, &first), "line 1"));
    int64_t format = json_integer_value(json_object_get(first, "stagefs"));
    if (format > RECORD_FORMAT)
        return error_new(ERROR_INVALID,
                         "it has format %" PRId64 ", and this stagefs knows formats up to %d: "
                         "upgrade stagefs",
                         format, RECORD_FORMAT);
    return format > 0 ? NULL : error_new(ERROR_DAMAGED, "line 1 names no format");
}

struct error *lines_read(GBytes *text, struct sha256 *hash,
                         void (*visit)(void *context, struct fields line, size_t index),
                         void *context)
{
    size_t size;
    const char *cursor = g_bytes_get_data(text, &size);
    if (size <= TRAILER_SIZE)
        return error_new(ERROR_DAMAGED, "it is cut short");
    TRY(check_format(cursor, cursor + size));
    const char *end = cursor + size - TRAILER_SIZE;
    *hash = sha256_of(cursor, end - cursor);
    g_autofree char *trailer = g_strdup_printf(TRAILER_FORMAT, hash->hex);
    if (memcmp(end, trailer, TRAILER_SIZE) != 0)
        return error_new(ERROR_DAMAGED, "it does not match the SHA-256 in its last line");
    for (size_t index = 0; cursor < end; index++) {
        json_auto_t *object = NULL;
        const char *wrong = NULL;
        TRY(error_wrap(parse_line(&cursor, end, &object), "line %zu", index + 1));
        visit(context, (struct fields){object, &wrong}, index);
        if (wrong)
            return error_new(ERROR_DAMAGED, "line %zu: \"%s\" is not valid", index + 1, wrong);
    }
    return NULL;
}
