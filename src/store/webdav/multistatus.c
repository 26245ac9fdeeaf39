#include "store/webdav/multistatus.h"

#include <curl/curl.h>
#include <expat.h>
#include <string.h>

#include "base/clock.h"
#include "store/webdav/spelling.h"

#define NAMESPACE "DAV: "
#define RESPONSE "/multistatus/response"
#define PROPSTAT RESPONSE "/propstat"
#define PROPERTY PROPSTAT "/prop/"

struct properties {
    bool is_collection, has_size;
    int64_t size, mtime;
    struct stamp etag;
};

struct multistatus {
    XML_Parser xml;
    webdav_visitor *visit;
    void *context;
    struct error *error;
    int64_t fed, fed_at_last_response;
    unsigned depth;
    GString *path; /* of the open elements; one of another namespace is "?" */
    GString *text;

    char *href;
    int status, propstat_status;
    struct properties found, pending; /* the status of properties comes after them */
};

static struct error *garbled(const char *reason)
{
    return error_new(ERROR_PROTOCOL, "the server's listing cannot be read: %s", reason);
}

static void stop_on(multistatus *parser, struct error *error)
{
    parser->error = error_first(parser->error, error);
    if (error)
        XML_StopParser(parser->xml, XML_FALSE);
}

static void on_start(void *context, const char *name, G_GNUC_UNUSED const char **attributes)
{
    multistatus *parser = context;
    const char *own = g_str_has_prefix(name, NAMESPACE) ? name + strlen(NAMESPACE) : "?";
    g_string_append_printf(parser->path, "/%s", strchr(own, '/') ? "?" : own);
    g_string_truncate(parser->text, 0);
    if (++parser->depth > MULTISTATUS_MAX_DEPTH)
        stop_on(parser, garbled("it is nested too deeply"));
    else if (parser->depth == 1 && !g_str_equal(own, "multistatus"))
        stop_on(parser, garbled("it is not WebDAV's XML"));
}

static void on_text(void *context, const char *text, int size)
{
    multistatus *parser = context;
    g_string_append_len(parser->text, text, size);
}

static int parse_status(const char *line)
{
    return (int)MIN(g_ascii_strtoull(strchrnul(line, ' '), NULL, 10), 999);
}

static void take_property(struct properties *properties, const char *name, const char *text)
{
    if (g_str_equal(name, "resourcetype/collection"))
        properties->is_collection = true;
    else if (g_str_equal(name, "getcontentlength"))
        properties->has_size =
            g_ascii_string_to_signed(text, 10, 0, INT64_MAX / 2, &properties->size, NULL);
    else if (g_str_equal(name, "getlastmodified"))
        properties->mtime =
            clock_from_timespec((struct timespec){.tv_sec = MAX(curl_getdate(text, NULL), 0)});
    else if (g_str_equal(name, "getetag") && *text)
        properties->etag = webdav_stamp(text, 0);
}

static void end_propstat(multistatus *parser)
{
    if (parser->propstat_status / 100 != 2)
        parser->pending = parser->found;
    parser->found = parser->pending;
    parser->propstat_status = 0;
}

static struct store_item item_of(const struct properties *found)
{
    if (found->is_collection || !found->has_size)
        return (struct store_item){.type = found->is_collection ? STORE_DIRECTORY : STORE_OTHER,
                                   .mtime = found->mtime};
    return (struct store_item){.type = STORE_FILE,
                               .size = found->size,
                               .mtime = found->mtime,
                               .stamp = *found->etag.text ? found->etag
                                                          : webdav_stamp(NULL, found->mtime)};
}

static struct error *end_response(multistatus *parser)
{
    g_autofree char *href = g_steal_pointer(&parser->href);
    struct webdav_response response = {href, parser->status ?: 200, item_of(&parser->found)};
    parser->found = parser->pending = (struct properties){0};
    parser->status = 0;
    parser->fed_at_last_response = parser->fed;
    return href ? parser->visit(parser->context, &response) : garbled("an entry has no name");
}

static void on_end(void *context, G_GNUC_UNUSED const char *name)
{
    multistatus *parser = context;
    if (parser->error)
        return;
    const char *path = parser->path->str;
    g_autofree char *text = g_strstrip(g_strdup(parser->text->str));
    if (g_str_has_prefix(path, PROPERTY))
        take_property(&parser->pending, path + strlen(PROPERTY), text);
    else if (g_str_equal(path, PROPSTAT "/status"))
        parser->propstat_status = parse_status(text);
    else if (g_str_equal(path, PROPSTAT))
        end_propstat(parser);
    else if (g_str_equal(path, RESPONSE "/href") && !parser->href)
        parser->href = g_steal_pointer(&text);
    else if (g_str_equal(path, RESPONSE "/status"))
        parser->status = parse_status(text);
    else if (g_str_equal(path, RESPONSE))
        stop_on(parser, end_response(parser));
    g_string_truncate(parser->path, strrchr(path, '/') - path);
    parser->depth--;
}

/* Entities can only be declared in a DOCTYPE. */
static void on_doctype(void *context, G_GNUC_UNUSED const char *name,
                       G_GNUC_UNUSED const char *system_id, G_GNUC_UNUSED const char *public_id,
                       G_GNUC_UNUSED int has_subset)
{
    stop_on(context, garbled("it has a DOCTYPE"));
}

multistatus *multistatus_new(webdav_visitor *visit, void *context)
{
    multistatus *parser = g_new(multistatus, 1);
    *parser = (multistatus){.xml = XML_ParserCreateNS(NULL, ' '),
                            .visit = visit,
                            .context = context,
                            .path = g_string_new(NULL),
                            .text = g_string_new(NULL)};
    if (!parser->xml)
        g_error("expat is out of memory");
    XML_SetUserData(parser->xml, parser);
    XML_SetElementHandler(parser->xml, on_start, on_end);
    XML_SetCharacterDataHandler(parser->xml, on_text);
    XML_SetStartDoctypeDeclHandler(parser->xml, on_doctype);
    return parser;
}

void multistatus_free(multistatus *parser)
{
    XML_ParserFree(parser->xml);
    error_free(parser->error);
    g_string_free(parser->path, TRUE);
    g_string_free(parser->text, TRUE);
    g_free(parser->href);
    g_free(parser);
}

static struct error *parse(multistatus *parser, const char *data, size_t size, bool last)
{
    parser->fed += (int64_t)size;
    if (XML_Parse(parser->xml, data, (int)size, last) != XML_STATUS_OK)
        return parser->error ? error_copy(parser->error)
                             : garbled(XML_ErrorString(XML_GetErrorCode(parser->xml)));
    if (parser->fed - parser->fed_at_last_response > MULTISTATUS_MAX_RESPONSE)
        return error_new(ERROR_OVERFLOW,
                         "an entry of the listing is larger than the limit of %d KiB",
                         (int)(MULTISTATUS_MAX_RESPONSE / KIB));
    return NULL;
}

struct error *multistatus_feed(void *parser, const void *data, size_t size)
{
    const size_t step = 16 * KIB; /* so that the limit holds for input of any size */
    for (size_t done = 0; done < size; done += step)
        TRY(parse(parser, (const char *)data + done, MIN(size - done, step), false));
    return NULL;
}

struct error *multistatus_finish(multistatus *parser)
{
    return parse(parser, "", 0, true);
}
