/* What the replies of a WebDAV server mean. Servers spell one ETag or one path in many ways. */
#pragma once

#include "store/store.h"
#include "store/xml.h"

/* For a status inside a listing, too. `body` may be empty. */
struct error *webdav_status_error(int status, const char *body);

/* One spelling for an ETag, whether it is weak or not. Without an ETag, the time must do. */
struct stamp webdav_stamp(const char *etag, int64_t mtime);

/* The decoded names in the path of an href, which may be a whole URL. */
GStrv webdav_href_names(const char *href);

/* How many names deeper than the path an href lies; -1 if it lies elsewhere. */
int webdav_depth_below(GStrv path, GStrv href);

/* The status that a 207 to a change of this path stands for, or 0 if none does. */
int webdav_inner_failure(const GString *body, const char *path);

/* The reply to PROPFIND, and what one of its entries says. */
extern const struct xml_listing webdav_multistatus;
struct webdav_response {
    const char *href;
    int status;             /* of the name as a whole; 200 unless the server gives one */
    struct store_item item; /* of type STORE_OTHER if it is neither a directory nor has a size */
};
struct error *webdav_parse_response(const xml *entry, struct webdav_response *response);
