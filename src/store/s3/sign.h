/* AWS Signature Version 4, with the hashes of the body that it covers. libcurl's own does not put
 * path and query into canonical form. */
#pragma once

#include "store/s3/credentials.h"

/* These let a server refuse a body that was damaged on its way. */
struct s3_payload {
    struct sha256 sha256;
    char md5[25]; /* in base 64; empty unless it was asked for */
};

/* Reads the body only for what is not known. An MD5 vouches for the bytes that were read, so those
 * are checked against a known SHA-256 on the way. */
struct error *s3_payload_hash(const struct store *store, const struct store_source *body,
                              bool with_md5, struct s3_payload *payload);

struct s3_signing {
    const char *method, *host;
    const char *path;  /* escaped */
    const char *query; /* escaped, sorted by name, with "=" after each; "" for none */
    const char *payload_sha256;
    const char *region;
    int64_t time;
    bool for_google; /* in Google's own variant, in which every x-amz- header is x-goog- */
};

/* Signs all of `headers` ("name: value", names in lower case) and adds the host, the date, the
 * payload's hash, the session token and the authorization to them. */
void s3_sign(const struct s3_credentials *credentials, const struct s3_signing *request,
             GPtrArray *headers);
