#include "base/meter.h"

static _Thread_local const struct meter *bound;

const struct meter *meter_bind(const struct meter *meter)
{
    const struct meter *before = bound;
    bound = meter;
    return before;
}

struct error *meter_advance(int64_t bytes)
{
    return bound ? bound->advance(bound->context, bytes) : NULL;
}
