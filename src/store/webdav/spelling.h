/* Servers spell one ETag or one path in many ways. */
#pragma once

#include "store/store.h"

/* One spelling for an ETag, whether it is weak or not. Without an ETag, the time must do. */
struct stamp webdav_stamp(const char *etag, int64_t mtime);

/* The decoded names in the path of an href, which may be a whole URL. */
GStrv webdav_href_names(const char *href);
