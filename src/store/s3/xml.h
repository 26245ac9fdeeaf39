/* A server's XML as a tree of elements. Attributes and namespaces are dropped. */
#pragma once

#include "base/error.h"

#define XML_MAX_DEPTH 16
#define XML_MAX_ELEMENTS 200000

typedef struct xml {
    char *name;
    GString *text;
    struct xml *parent, *first_child, *last_child, *next;
} xml;

/* NULL unless the text is one whole document, within the limits and without a DOCTYPE. */
xml *xml_parse(const char *text, size_t size);
void xml_free(xml *element);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(xml, xml_free)

/* Both accept NULL. */
bool xml_is(const xml *element, const char *name);
/* The text of the first child of that name; "" if there is none. */
const char *xml_text(const xml *element, const char *name);
