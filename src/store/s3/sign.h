/* AWS Signature Version 4, with the hashes of the body that it covers. libcurl's own does not put
 * path and query into canonical form. */
#pragma once

#include "store/objects/payload.h"
#include "store/s3/credentials.h"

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
