#include "base/lease.h"

#include "base/clock.h"

static _Thread_local const struct lease *bound;
static _Thread_local bool spared;

const struct lease *lease_bind(const struct lease *lease)
{
    const struct lease *before = bound;
    bound = lease;
    return before;
}

struct error *lease_begin_call(void)
{
    if (bound && bound->renew)
        TRY(bound->renew(bound->context));
    spared = false;
    return lease_check();
}

struct error *lease_check(void)
{
    if (!bound || spared)
        return NULL;
    int64_t renewed = bound->renewed;
    if (renewed && clock_boot() - renewed < bound->length)
        return NULL;
    return error_new(ERROR_LEASE_EXPIRED, "the right to write was not renewed in time");
}

void lease_spare_call(void)
{
    spared = true;
}
