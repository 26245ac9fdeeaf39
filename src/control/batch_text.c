#include "control/batch_text.h"

#include <inttypes.h>
#include <string.h>

#include "ops/message.h"

#define MAX_LINE (64 * KIB)

static const char *const verbs[BATCH_VERBS] = {"absent", "present", "rename", "exchange",
                                               "remove", "mkdir",   "copy"};

static struct error *read_line(const char *line, size_t size, json_t *item)
{
    static const char *const keys[] = {"op", "path", "from", "to", "sha256", "recursive", NULL};
    json_error_t problem;
    if (size > MAX_LINE)
        return error_new(ERROR_USAGE, "it is longer than the limit of 64 KiB");
    json_auto_t *object = json_loadb(line, size, JSON_REJECT_DUPLICATES, &problem);
    if (!json_is_object(object))
        return error_new(ERROR_USAGE, "it is not a JSON object (%s)",
                         object ? "write one object on each line" : problem.text);
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value)
    {
        g_autofree char *lower = g_ascii_strdown(key, -1);
        const char *name = g_str_equal(lower, "from") ? "path" : lower;
        if (!g_strv_contains(keys, lower) || json_object_get(item, name))
            return error_new(
                ERROR_USAGE,
                "\"%.40s\" is unknown or repeated: the keys are op, path, to, sha256 and recursive",
                key);
        if (!json_is_null(value))
            json_object_set(item, name, value);
    }
    return NULL;
}

struct error *batch_read_lines(const char *text, json_t **items)
{
    *items = json_array();
    for (int64_t number = 1; *text; number++) {
        size_t size = strcspn(text, "\n");
        if (strspn(text, " \t") < size) {
            json_t *item = put_packed(list_add(*items), "{sI}", "line", number);
            TRY(error_wrap(read_line(text, size, item), "line %" PRId64, number));
        }
        if (json_array_size(*items) > BATCH_MAX_ITEMS)
            return error_new(ERROR_USAGE, "a batch has at most %d lines: split it",
                             BATCH_MAX_ITEMS);
        text += size + (text[size] != '\0');
    }
    return NULL;
}

static struct error *parse_path(struct fields fields, const char *key, const char *base,
                                char **result)
{
    g_autofree char *text = field_text(fields, key);
    if (!text)
        return error_new(ERROR_USAGE, "\"%s\" is missing or is not text", key);
    g_auto(GStrv) names = g_strsplit(text, "/", -1);
    g_autoptr(GString) path = g_string_new(base);
    for (char **name = names; *name; name++) {
        if (!**name || g_str_equal(*name, "."))
            continue;
        if (!path_name_is_safe(*name))
            return error_new(ERROR_USAGE, "\"%s\" has \"..\" or a name of more than 255 bytes",
                             key);
        g_string_append_printf(path, "%s%s", path->len ? "/" : "", *name);
    }
    /* A command that imports files names its own scratch space; a user's line has no reason to. */
    bool scratch = !json_object_get(fields.object, "line") && path_depth(path->str) > 2;
    if (path_depth(path->str) > TREE_MAX_DEPTH ||
        (path_within(path->str, STORE_META) && !scratch && !path_within(base, STORE_META)))
        return error_new(ERROR_USAGE, "\"%s\" is reserved or too deep", key);
    *result = g_string_free(g_steal_pointer(&path), FALSE);
    return NULL;
}

static struct error *parse_item(json_t *object, const char *base, struct batch_item *item)
{
    const char *wrong = NULL;
    struct fields fields = {object, &wrong};
    g_autofree char *op = field_text(fields, "op"), *sha256 = field_text(fields, "sha256");
    while (item->verb < BATCH_VERBS && g_ascii_strcasecmp(op ? op : "", verbs[item->verb]) != 0)
        item->verb++;
    if (item->verb == BATCH_VERBS)
        return error_new(ERROR_USAGE,
                         "\"op\" must be rename, exchange, remove, mkdir, copy, absent or present");
    TRY(parse_path(fields, "path", base, &item->path));
    if (item->verb == BATCH_RENAME || item->verb == BATCH_EXCHANGE || item->verb == BATCH_COPY)
        TRY(parse_path(fields, "to", base, &item->to));
    else if (json_object_get(object, "to"))
        return error_new(ERROR_USAGE, "%s takes no \"to\"", verbs[item->verb]);
    if (sha256 && (item->verb == BATCH_ABSENT || item->verb == BATCH_MKDIR))
        return error_new(ERROR_USAGE, "%s takes no \"sha256\"", verbs[item->verb]);
    if (sha256 && !sha256_parse(sha256, &item->sha256))
        return error_new(ERROR_USAGE, "\"sha256\" must be 64 hexadecimal digits");
    item->count =
        json_object_get(object, "count") ? field_number(fields, "count", 0, INT64_MAX) : -1;
    item->recursive = field_flag(fields, "recursive");
    item->is_source = field_flag(fields, "source");
    item->strict = field_flag(fields, "strict");
    item->closed = field_flag(fields, "closed");
    item->exact = field_flag(fields, "exact");
    field_require(fields, "to", !item->to || *item->to);
    return wrong ? error_new(ERROR_USAGE, "\"%s\" is not valid", wrong) : NULL;
}

static void item_free(void *pointer)
{
    struct batch_item *item = pointer;
    g_free(item->path);
    g_free(item->to);
    g_free(item);
}

struct error *batch_parse(json_t *items, const char *base, GPtrArray **parsed)
{
    *parsed = g_ptr_array_new_with_free_func(item_free);
    FOR_ITEMS(object, items) {
        struct batch_item *item = g_new0(struct batch_item, 1);
        g_ptr_array_add(*parsed, item);
        item->line = number_in(object, "line");
        TRY(error_wrap(parse_item(object, base, item), "line %" PRId64, item->line));
    }
    return NULL;
}
