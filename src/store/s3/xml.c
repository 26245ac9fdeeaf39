#include "store/s3/xml.h"

#include <expat.h>
#include <string.h>

struct builder {
    XML_Parser parser;
    xml *root, *current;
    unsigned depth, elements;
};

static void on_start(void *context, const char *name, G_GNUC_UNUSED const char **attributes)
{
    struct builder *builder = context;
    if (++builder->depth > XML_MAX_DEPTH || ++builder->elements > XML_MAX_ELEMENTS)
        XML_StopParser(builder->parser, XML_FALSE);
    const char *colon = strrchr(name, ':');
    xml *parent = builder->current, *element = g_new(xml, 1);
    *element = (xml){
        .name = g_strdup(colon ? colon + 1 : name), .text = g_string_new(NULL), .parent = parent};
    if (!parent)
        builder->root = element;
    else if (!parent->last_child)
        parent->first_child = parent->last_child = element;
    else
        parent->last_child = parent->last_child->next = element;
    builder->current = element;
}

static void on_end(void *context, G_GNUC_UNUSED const char *name)
{
    struct builder *builder = context;
    builder->depth--;
    builder->current = builder->current->parent;
}

static void on_text(void *context, const char *text, int size)
{
    struct builder *builder = context;
    g_string_append_len(builder->current->text, text, size);
}

/* Entities can only be declared in a DOCTYPE. */
static void on_doctype(void *context, G_GNUC_UNUSED const char *name,
                       G_GNUC_UNUSED const char *system_id, G_GNUC_UNUSED const char *public_id,
                       G_GNUC_UNUSED int has_subset)
{
    struct builder *builder = context;
    XML_StopParser(builder->parser, XML_FALSE);
}

xml *xml_parse(const char *text, size_t size)
{
    /* A server at work sends blanks to keep the connection, even before the declaration. */
    for (; size && g_ascii_isspace(*text); size--)
        text++;
    if (!size || size > INT_MAX)
        return NULL;
    struct builder builder = {.parser = XML_ParserCreate("UTF-8")};
    if (!builder.parser)
        return NULL;
    XML_SetUserData(builder.parser, &builder);
    XML_SetElementHandler(builder.parser, on_start, on_end);
    XML_SetCharacterDataHandler(builder.parser, on_text);
    XML_SetStartDoctypeDeclHandler(builder.parser, on_doctype);
    if (XML_Parse(builder.parser, text, (int)size, XML_TRUE) != XML_STATUS_OK)
        g_clear_pointer(&builder.root, xml_free);
    XML_ParserFree(builder.parser);
    return builder.root;
}

void xml_free(xml *element)
{
    for (xml *next; element; element = next) {
        next = element->next;
        xml_free(element->first_child);
        g_string_free(element->text, TRUE);
        g_free(element->name);
        g_free(element);
    }
}

bool xml_is(const xml *element, const char *name)
{
    return element && strcmp(element->name, name) == 0;
}

const char *xml_text(const xml *element, const char *name)
{
    for (const xml *child = element ? element->first_child : NULL; child; child = child->next)
        if (xml_is(child, name))
            return child->text->str;
    return "";
}
