/* An FTP address. Its one spelling must stand for the same place. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "store/ftp/address.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    struct remote address, again = {0};
    AUTO_ERROR *error = ftp_address_parse(text, &address);
    if (!error && (!remote_can_send(address.path) || ftp_address_parse(address.name, &again) ||
                   strcmp(address.path, again.path) != 0))
        abort();
    remote_clear(&address);
    remote_clear(&again);
    return 0;
}
