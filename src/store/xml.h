/* A server's XML as a tree of elements. A DOCTYPE is refused. */
#pragma once

#include "base/io.h"

#define XML_MAX_DEPTH 16
#define XML_MAX_ELEMENTS 200000
#define XML_MAX_ENTRY (256 * KIB)

typedef struct xml {
    char *name;
    GString *text;
    char **attributes; /* names and values in turn; NULL for none */
    struct xml *parent, *first_child, *last_child, *next;
} xml;

/* NULL unless the text is one whole document within the limits. Namespaces are dropped. */
xml *xml_parse(const char *text, size_t size);
void xml_free(xml *element);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(xml, xml_free)

/* These accept NULL. The last two go by the first child of that name, and give NULL or "". */
bool xml_is(const xml *element, const char *name);
const xml *xml_child(const xml *element, const char *name);
const char *xml_text(const xml *element, const char *name);
/* "" if it is missing, or the element is NULL. */
const char *xml_attribute(const xml *element, const char *name);

/* A listing of any size, whose entries are visited and dropped as they arrive. */
struct xml_listing {
    const char *namespace; /* with a space at its end; an element of any other is named "?" */
    const char *root, *entry;
};
typedef struct error *xml_visitor(void *context, const xml *entry);

typedef struct xml_reader xml_reader;
xml_reader *xml_reader_new(const struct xml_listing *listing, xml_visitor *visit, void *context);
void xml_reader_free(xml_reader *reader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(xml_reader, xml_reader_free)

/* Fits a store_sink. An error of the visitor is returned as it is. */
struct error *xml_feed(void *reader, const void *data, size_t size);
/* Fails unless the document is whole. */
struct error *xml_finish(xml_reader *reader);
