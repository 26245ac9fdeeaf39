#include "store/webdav/reply.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/path.h"
#include "store/curl/http.h"

#define MAX_BODY_QUOTED 4096

const struct xml_listing webdav_multistatus = {"DAV: ", "multistatus", "response"};

/* The words of an error page, without its markup. */
static char *words_of(const char *page)
{
    const char *body = strcasestr(page, "<body");
    g_autoptr(GString) words = g_string_new(NULL);
    bool in_tag = false;
    for (const char *at = body ? body : page; *at && words->len < MAX_BODY_QUOTED; at++) {
        in_tag |= *at == '<';
        if (!in_tag && !g_ascii_isspace(*at))
            g_string_append_c(words, *at);
        else if (words->len && words->str[words->len - 1] != ' ')
            g_string_append_c(words, ' ');
        in_tag &= *at != '>';
    }
    return store_quote(words->str);
}

static const struct meaning {
    int status;
    enum error_code code;
} meanings[] = {
    {401, ERROR_DENIED},      {403, ERROR_DENIED},        {404, ERROR_ABSENT},
    {405, ERROR_UNSUPPORTED}, {408, ERROR_TIMED_OUT},     {412, ERROR_CONFLICT},
    {413, ERROR_TOO_LARGE},   {414, ERROR_NAME_TOO_LONG}, {423, ERROR_BUSY},
    {425, ERROR_BUSY},        {429, ERROR_BUSY},          {501, ERROR_UNSUPPORTED},
    {507, ERROR_STORE_FULL},
};

struct error *webdav_status_error(int status, const char *body)
{
    struct meaning meaning = {status, status >= 500 ? ERROR_RETRYABLE : ERROR_PERMANENT};
    for (size_t i = 0; i < G_N_ELEMENTS(meanings); i++)
        if (meanings[i].status == status)
            meaning = meanings[i];
    g_autofree char *words = words_of(body);
    return error_new(meaning.code, "HTTP %d%s%s", status, *words ? " " : "", words);
}

static bool is_fit_for_stamp(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (!g_ascii_isgraph(text[i]) || text[i] == '*')
            return false;
    return length > 0 && length < sizeof(struct stamp);
}

/* Apache calls an ETag weak for a second after a write, and then the same one strong. */
struct stamp webdav_stamp(const char *etag, int64_t mtime)
{
    struct stamp stamp = {0};
    if (!etag && !mtime)
        return (struct stamp){"*"};
    if (!etag) {
        g_snprintf(stamp.text, sizeof stamp.text, "%" PRId64, mtime / SECOND);
        return stamp;
    }
    etag += g_str_has_prefix(etag, "W/") ? strlen("W/") : 0;
    etag += *etag == '"';
    size_t length = strlen(etag) - g_str_has_suffix(etag, "\"");
    if (is_fit_for_stamp(etag, length))
        memcpy(stamp.text, etag, length);
    else
        g_strlcpy(stamp.text, sha256_of(etag, length).hex, sizeof stamp.text);
    return stamp;
}

GStrv webdav_href_names(const char *href)
{
    const char *server = *href == '/' ? NULL : strstr(href, "://");
    g_auto(GStrv) parts =
        g_strsplit(server ? strchrnul(server + strlen("://"), '/') : href, "/", -1);
    GPtrArray *names = g_ptr_array_new();
    /* Some servers leave a percent sign as it is. */
    for (char **part = parts; *part; part++)
        if (**part)
            g_ptr_array_add(names, g_uri_unescape_string(*part, NULL) ?: g_strdup(*part));
    g_ptr_array_add(names, NULL);
    return (GStrv)g_ptr_array_free(names, FALSE);
}

/* A server that ignores letter case or composes letters may answer in its own spelling. */
int webdav_depth_below(GStrv path, GStrv href)
{
    for (; *path; path++, href++) {
        if (!*href)
            return -1;
        g_autofree char *asked = path_fold(*path), *told = path_fold(*href);
        if (!g_str_equal(asked, told))
            return -1;
    }
    return (int)g_strv_length(href);
}

static int status_of(const xml *element)
{
    const char *line = xml_text(element, "status");
    return (int)MIN(g_ascii_strtoull(strchrnul(line + strspn(line, " \t\r\n"), ' '), NULL, 10),
                    999);
}

/* A property counts only where the status beside it says that it was found. ownCloud Infinite Scale
 * says 425 while it still works on an upload. */
static const xml *find_property(const xml *entry, const char *name)
{
    const xml *found = NULL;
    for (const xml *group = entry->first_child; group; group = group->next)
        if (xml_is(group, "propstat") && (status_of(group) / 100 == 2 || status_of(group) == 425))
            found = xml_child(xml_child(group, "prop"), name) ?: found;
    return found;
}

static const char *trimmed(const xml *element)
{
    return element ? g_strstrip(element->text->str) : "";
}

struct error *webdav_parse_response(const xml *entry, struct webdav_response *response)
{
    if (!xml_child(entry, "href"))
        return error_new(ERROR_PROTOCOL, "an entry of the server's listing has no name");
    struct store_item item = {.type = STORE_OTHER,
                              .mtime = http_time(trimmed(find_property(entry, "getlastmodified")))};
    const char *size = trimmed(find_property(entry, "getcontentlength"));
    const char *etag = trimmed(find_property(entry, "getetag"));
    if (xml_child(find_property(entry, "resourcetype"), "collection")) {
        item.type = STORE_DIRECTORY;
    } else if (g_ascii_string_to_signed(size, 10, 0, INT64_MAX / 2, &item.size, NULL)) {
        item.type = STORE_FILE;
        item.stamp = webdav_stamp(*etag ? etag : NULL, item.mtime);
    }
    *response =
        (struct webdav_response){trimmed(xml_child(entry, "href")), status_of(entry) ?: 200, item};
    return NULL;
}

/* That a member is missing or in the way says nothing about the path itself. */
int webdav_inner_failure(const GString *body, const char *path)
{
    g_autoptr(xml) document = xml_parse(body->str, body->len);
    g_auto(GStrv) own = webdav_href_names(path);
    for (const xml *entry = document ? document->first_child : NULL; entry; entry = entry->next) {
        g_auto(GStrv) names = webdav_href_names(trimmed(xml_child(entry, "href")));
        int status = status_of(entry);
        if (status == 423 || status == 507 ||
            (status >= 400 && webdav_depth_below(own, names) == 0))
            return status;
    }
    return 0;
}
