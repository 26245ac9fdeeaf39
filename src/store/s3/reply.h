/* What the replies of S3 mean. */
#pragma once

#include "store/curl/http.h"
#include "store/objects/etag.h"
#include "store/xml.h"

/* Classifies an <Error> element, or with any other or NULL the bare status. */
struct error *s3_reply_error(int status, const xml *document);

/* Questions to an <Error> element. They accept any other, and NULL. */
bool s3_reply_says_expired(const xml *document);
bool s3_reply_blames_keys(const xml *document);
bool s3_reply_demands_md5(const xml *document);
/* Whether nothing was done because requests come too fast, as for a key written a moment ago. */
bool s3_reply_limits_rate(int status, const xml *document);

/* ISO 8601; 0 if it is not. */
int64_t s3_parse_time(const char *text);

/* x-amz-meta-mtime: seconds since the epoch, with a fraction where there is one. */
char *s3_format_mtime(int64_t mtime);
bool s3_parse_mtime(const char *text, int64_t *mtime);

/* Whether the server seems to have unpacked an object that is stored with Content-Encoding. */
bool s3_reply_is_unpacked(const struct http_reply *reply);

/* The object that a reply to HEAD or GET is about, and the part of it that the reply holds. */
struct error *s3_describe(const struct http_reply *reply, struct store_item *item,
                          struct http_extent *extent);
