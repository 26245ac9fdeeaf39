/* The output of sha256sum. */
#include <stdint.h>
#include <stdlib.h>

#include "ops/inventory.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    json_auto_t *files = NULL;
    AUTO_ERROR *error = inventory_parse_manifest(text, &files);
    if (!error && json_array_size(files) > size / 64)
        abort();
    return 0;
}
