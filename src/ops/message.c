#include "ops/message.h"

#include "base/text.h"

char *text_in(json_t *object, const char *key)
{
    const char *wrong = NULL;
    return field_text((struct fields){object, &wrong}, key);
}

GBytes *bytes_in(json_t *object, const char *key)
{
    const char *wrong = NULL;
    return field_bytes((struct fields){object, &wrong}, key) ?: g_bytes_new_static("", 0);
}

void put_readable(json_t *object, const char *key, const char *text)
{
    g_autofree char *spelled =
        text && !g_utf8_validate(text, -1, NULL) ? text_printable(text) : NULL;
    field_put_text(object, key, spelled ? spelled : text);
}

const char *word_in(json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "";
}

bool has_word(json_t *object, const char *key, const char *word)
{
    return g_str_equal(word_in(object, key), word);
}

void put_time(json_t *object, const char *key, int64_t time)
{
    g_autofree char *text = text_time(time);
    field_put_text(object, key, text);
}

json_t *put_list(json_t *object, const char *key)
{
    json_object_set_new(object, key, json_array());
    return json_object_get(object, key);
}

json_t *put_packed(json_t *object, const char *format, ...)
{
    va_list members;
    va_start(members, format);
    json_object_update_new(object, json_vpack_ex(NULL, 0, format, members));
    va_end(members);
    return object;
}

json_t *list_add(json_t *list)
{
    json_array_append_new(list, json_object());
    return json_array_get(list, json_array_size(list) - 1);
}

json_t *changes_add(json_t *changes, const char *what, const char *path)
{
    json_t *line = put_packed(list_add(changes), "{ss}", "what", what);
    field_put_text(line, "path", path);
    return line;
}
