#include "store/xml.h"

#include <expat.h>
#include <string.h>

#include "base/scope.h"

struct xml_reader {
    XML_Parser parser;
    const struct xml_listing *listing; /* NULL if the whole tree is kept */
    xml_visitor *visit;
    void *context;
    struct error *error;
    xml *root, *current;
    unsigned depth;
    int64_t elements, bytes; /* since the last entry */
};

static struct error *garbled(const char *reason)
{
    return error_new(ERROR_PROTOCOL, "the server's listing cannot be read: %s", reason);
}

static void stop_on(xml_reader *reader, struct error *error)
{
    reader->error = error_first(reader->error, error);
    if (error)
        XML_StopParser(reader->parser, XML_FALSE);
}

static const char *own_name(const struct xml_listing *listing, const char *name)
{
    if (!listing)
        return strrchr(name, ':') ? strrchr(name, ':') + 1 : name;
    return g_str_has_prefix(name, listing->namespace) ? name + strlen(listing->namespace) : "?";
}

static void on_start(void *context, const char *name, const char **attributes)
{
    xml_reader *reader = context;
    xml *parent = reader->current;
    xml *element = reader->current = NEW(xml, .name = g_strdup(own_name(reader->listing, name)),
                                         .text = g_string_new(NULL), .parent = parent);
    element->attributes = *attributes ? g_strdupv((char **)attributes) : NULL;
    if (!parent)
        reader->root = element;
    else if (!parent->last_child)
        parent->first_child = parent->last_child = element;
    else
        parent->last_child = parent->last_child->next = element;
    if (++reader->depth > XML_MAX_DEPTH || ++reader->elements > XML_MAX_ELEMENTS)
        stop_on(reader, garbled("it is nested too deeply or has too many elements"));
    else if (!parent && reader->listing && !xml_is(element, reader->listing->root))
        stop_on(reader, garbled("it is another kind of XML"));
}

static void on_end(void *context, G_GNUC_UNUSED const char *name)
{
    xml_reader *reader = context;
    xml *element = reader->current, *root = reader->root;
    reader->current = element->parent;
    if (--reader->depth != 1 || !reader->listing || !xml_is(element, reader->listing->entry))
        return;
    stop_on(reader, reader->visit(reader->context, element));
    xml_free(root->first_child);
    root->first_child = root->last_child = NULL;
    g_string_truncate(root->text, 0);
    reader->elements = reader->bytes = 0;
}

static void on_text(void *context, const char *text, int size)
{
    g_string_append_len(((xml_reader *)context)->current->text, text, size);
}

/* Entities can only be declared in a DOCTYPE. */
static void on_doctype(void *context, G_GNUC_UNUSED const char *name,
                       G_GNUC_UNUSED const char *system_id, G_GNUC_UNUSED const char *public_id,
                       G_GNUC_UNUSED int has_subset)
{
    stop_on(context, garbled("it has a DOCTYPE"));
}

xml_reader *xml_reader_new(const struct xml_listing *listing, xml_visitor *visit, void *context)
{
    XML_Parser parser = listing ? XML_ParserCreateNS(NULL, ' ') : XML_ParserCreate("UTF-8");
    if (!parser)
        g_error("expat is out of memory");
    xml_reader *reader = NEW(xml_reader, parser, listing, visit, .context = context);
    XML_SetUserData(parser, reader);
    XML_SetElementHandler(parser, on_start, on_end);
    XML_SetCharacterDataHandler(parser, on_text);
    XML_SetStartDoctypeDeclHandler(parser, on_doctype);
    return reader;
}

void xml_reader_free(xml_reader *reader)
{
    XML_ParserFree(reader->parser);
    error_free(reader->error);
    xml_free(reader->root);
    g_free(reader);
}

static struct error *parse(xml_reader *reader, const char *data, size_t size, bool last)
{
    reader->bytes += (int64_t)size;
    if (XML_Parse(reader->parser, data, (int)size, last) != XML_STATUS_OK)
        return error_copy(reader->error)
                   ?: garbled(XML_ErrorString(XML_GetErrorCode(reader->parser)));
    if (reader->listing && reader->bytes > XML_MAX_ENTRY)
        return error_new(ERROR_OVERFLOW,
                         "an entry of the listing is larger than the limit of %d KiB",
                         (int)(XML_MAX_ENTRY / KIB));
    return NULL;
}

struct error *xml_feed(void *reader, const void *data, size_t size)
{
    const size_t step = 16 * KIB; /* so that the limit holds for input of any size */
    for (size_t done = 0; done < size; done += step)
        TRY(parse(reader, (const char *)data + done, MIN(size - done, step), false));
    return NULL;
}

struct error *xml_finish(xml_reader *reader)
{
    return parse(reader, "", 0, true);
}

xml *xml_parse(const char *text, size_t size)
{
    /* A server at work sends blanks to keep the connection, even before the declaration. */
    for (; size && g_ascii_isspace(*text); size--)
        text++;
    if (!size || size > INT_MAX)
        return NULL;
    g_autoptr(xml_reader) reader = xml_reader_new(NULL, NULL, NULL);
    AUTO_ERROR *error = parse(reader, text, size, true);
    return error ? NULL : g_steal_pointer(&reader->root);
}

void xml_free(xml *element)
{
    for (xml *next; element; element = next) {
        next = element->next;
        xml_free(element->first_child);
        g_string_free(element->text, TRUE);
        g_strfreev(element->attributes);
        g_free(element->name);
        g_free(element);
    }
}

const char *xml_attribute(const xml *element, const char *name)
{
    for (char **pair = element ? element->attributes : NULL; pair && *pair; pair += 2)
        if (strcmp(pair[0], name) == 0)
            return pair[1];
    return "";
}

bool xml_is(const xml *element, const char *name)
{
    return element && strcmp(element->name, name) == 0;
}

const xml *xml_child(const xml *element, const char *name)
{
    const xml *child = element ? element->first_child : NULL;
    while (child && !xml_is(child, name))
        child = child->next;
    return child;
}

const char *xml_text(const xml *element, const char *name)
{
    const xml *child = xml_child(element, name);
    return child ? child->text->str : "";
}
