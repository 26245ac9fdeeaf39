/* One authorised request to Azure. A call belongs to one thread. */
#pragma once

#include <pthread.h>

#include "store/azure/address.h"
#include "store/azure/reply.h"
#include "store/objects/request.h"

struct azure_store {
    /* Fixed at the opening. */
    struct store store;
    struct azure_address address;
    struct link_pool *links;
    char *password_file; /* or NULL */
    char *origin;        /* of the credentials, for messages */
    const char *tier;    /* for users' files; or NULL */

    atomic_bool md5_was_tried;            /* belongs to write.c; an outage clears it */
    atomic_bool refuses_urls, is_azurite; /* belong to source.c */

    /* Only call.c changes these, as the server's replies correct them. The lock is a leaf. */
    atomic_llong clock_offset;
    pthread_mutex_t lock;
    azure_credentials *credentials;
};

static inline struct azure_store *azure_of(struct store *store)
{
    return (struct azure_store *)store;
}

struct azure_call {
    enum store_request kind;
    const char *method;
    const char *key; /* NULL for the container */
    const struct store_source *body;
    const struct http_download *download;
    const char *source;  /* the key of a blob that the server itself reads */
    int64_t server_work; /* bytes that the server copies before it answers */
    GPtrArray *headers;
    GString *query;

    struct http_reply reply;
    xml *document; /* of a result or an error */
};

void azure_call_clear(struct azure_call *call);
#define AUTO_AZURE_CALL __attribute__((cleanup(azure_call_clear))) struct azure_call

void azure_call_expect(struct azure_call *call, const struct store_item *expect);

/* The server's errors name the method and the key. A source's or sink's come back as they are. A
 * call may be performed again. */
struct error *azure_perform(struct azure_store *azure, struct azure_call *call);
bool azure_call_ended_with(const struct azure_call *call, const char *code);

/* Of the URL by which the server would read that blob. */
size_t azure_source_url_length(struct azure_store *azure, const char *key);
