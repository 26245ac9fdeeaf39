#include <errno.h>

#include "store/store.h"

struct error *s3_store_open(const struct store_config *config, G_GNUC_UNUSED struct store **store)
{
    return error_new(ERROR_USAGE, ENOSYS, "%s: this back end is not built yet", config->url);
}
