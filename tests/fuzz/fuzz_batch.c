/* The lines of a batch. */
#include <stdint.h>
#include <stdlib.h>

#include "base/path.h"
#include "base/scope.h"
#include "control/batch_text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    json_auto_t *lines = NULL;
    g_autoptr(GPtrArray) items = NULL;
    AUTO_ERROR *error = batch_read_lines(text, &lines);
    if (error || (error = batch_parse(lines, "base", &items)))
        return 0;
    FOR_EACH(struct batch_item, item, items)
        if (!path_is_safe(item->path) || !path_within(item->path, "base"))
            abort();
    return 0;
}
