/* The reply to PROPFIND. It is parsed as it arrives, since a directory can be of any size. */
#pragma once

#include "base/io.h"
#include "store/store.h"

#define MULTISTATUS_MAX_DEPTH 16
#define MULTISTATUS_MAX_RESPONSE (256 * KIB) /* the XML about one name */

struct webdav_response {
    const char *href;
    int status;             /* of the name as a whole; 200 unless the server gives one */
    struct store_item item; /* of type STORE_OTHER if it is neither a directory nor has a size */
};

typedef struct error *webdav_visitor(void *context, const struct webdav_response *response);

typedef struct multistatus multistatus;
multistatus *multistatus_new(webdav_visitor *visit, void *context);
void multistatus_free(multistatus *parser);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(multistatus, multistatus_free)

/* Fits a store_sink. An error of the visitor is returned as it is. */
struct error *multistatus_feed(void *parser, const void *data, size_t size);
/* Fails unless the document is whole. */
struct error *multistatus_finish(multistatus *parser);
