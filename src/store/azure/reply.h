/* What the replies of Azure mean. */
#pragma once

#include "store/curl/http.h"
#include "store/objects/page.h"
#include "store/xml.h"

/* The name of the error, or "". The document may be NULL, as it is for HEAD. */
const char *azure_reply_code(const struct http_reply *reply, const xml *document);
struct error *azure_reply_error(const struct http_reply *reply, const xml *document);

/* The metadata "mtime", as rclone has it: RFC 3339 with nanoseconds. */
char *azure_format_mtime(int64_t mtime);
bool azure_parse_mtime(const char *text, int64_t *mtime);

/* The blob that a reply to HEAD or GET is about, and the part of it that the reply holds. One that
 * stands for a directory has the type STORE_DIRECTORY. */
struct error *azure_describe(const struct http_reply *reply, struct store_item *item,
                             struct http_extent *extent);

/* Adds an <EnumerationResults>. `marker` then points into it, or is NULL after the last page. Files
 * get the time of their upload unless `with_mtimes` is set. */
struct error *azure_read_page(const xml *document, bool with_mtimes, struct page *page,
                              const char **marker);
