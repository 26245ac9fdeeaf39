#include "store/objects/conditions.h"

struct error *conditions_must_fail(struct error *outcome, enum error_code kind)
{
    return outcome ? error_ignore(outcome, kind)
                   : error_new(ERROR_PERMANENT, "the server accepts what it must refuse");
}

struct error *conditions_try_absent(conditional_write *write, const void *trial,
                                    struct store_item *stored)
{
    static const struct store_item absent = {.type = STORE_NOTHING};
    *stored = (struct store_item){.type = STORE_FILE};
    TRY(write(trial, &absent, stored));
    return conditions_must_fail(write(trial, &absent, NULL), ERROR_CONFLICT);
}

struct error *conditions_try_match(conditional_write *write, const void *trial,
                                   const struct store_item *stored)
{
    static const struct store_item mismatch = {.type = STORE_FILE,
                                               .stamp = {"0123456789abcdef0123456789abcdef"}};
    TRY(conditions_must_fail(write(trial, &mismatch, NULL), ERROR_CONFLICT));
    return write(trial, stored, NULL);
}
