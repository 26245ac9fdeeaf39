/* An FTP or WebDAV address. Its one spelling must stand for the same place. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "store/address.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    struct address address, again = {0};
    AUTO_ERROR *error = address_parse(text, &address);
    bool is_for_curl = !error && !g_str_equal(address.scheme->transport, "ssh");
    if (is_for_curl && (!address_can_send(address.path) || address_parse(address.name, &again) ||
                        strcmp(address.path, again.path) != 0))
        abort();
    address_clear(&address);
    address_clear(&again);
    return 0;
}
