#include "ops/message.h"

#include "base/text.h"

char *text_in(json_t *object, const char *key)
{
    const char *wrong = NULL;
    return field_text((struct fields){object, &wrong}, key);
}

void put_readable(json_t *object, const char *key, const char *text)
{
    g_autofree char *spelled =
        text && !g_utf8_validate(text, -1, NULL) ? text_printable(text) : NULL;
    field_put_text(object, key, spelled ? spelled : text);
}

json_t *changes_add(json_t *changes, const char *what, const char *path)
{
    json_t *line = json_pack("{ss}", "what", what);
    field_put_text(line, "path", path);
    json_array_append_new(changes, line);
    return line;
}
