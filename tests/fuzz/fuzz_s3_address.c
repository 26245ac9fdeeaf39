/* An S3 address and, on a second line, an endpoint. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "store/s3/address.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    char *endpoint = text;
    struct store_config config = {.url = strsep(&endpoint, "\n")};
    config.endpoint = endpoint;
    struct s3_address address;
    AUTO_ERROR *error = s3_address_parse(&config, &(struct s3_profile){0}, &address);
    g_autofree char *host = error ? NULL : s3_host(&address, &address.region);
    g_autofree char *path = error ? NULL : s3_path(&address, "key");
    if (!error && (strpbrk(host, "/@ \r\n") || *path != '/'))
        abort();
    s3_address_clear(&address);
    return 0;
}
