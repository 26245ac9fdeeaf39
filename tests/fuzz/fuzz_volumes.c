/* A file of named volumes. */
#include <stdint.h>
#include <stdlib.h>

#include "base/scope.h"
#include "volume/catalog.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    g_autoptr(GPtrArray) catalog = catalog_new();
    error_free(catalog_parse(catalog, "file", text));
    FOR_EACH(struct named_volume, volume, catalog) {
        AUTO_CONFIG config = config_default();
        AUTO_ERROR *error = named_volume_apply(volume, &config);
        if (catalog_find(catalog, volume->name) != volume ||
            (!error && (!config.store.url || config.bwlimit < 0)))
            abort();
    }
    return 0;
}
