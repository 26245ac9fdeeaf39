/* Mount options, with their sizes and durations. */
#include <stdint.h>
#include <stdlib.h>

#include "volume/config.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    struct config config;
    config = config_default();
    AUTO_ERROR *error = config_parse(&config, text);
    if (!error && (config.cache_size < 0 || config.refresh < 0 || config.store.connections > 256))
        abort();
    config_clear(&config);
    return 0;
}
