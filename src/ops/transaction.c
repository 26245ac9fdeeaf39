#include "ops/transaction.h"

#include <inttypes.h>

struct error *scratch_clone_begin(const struct job *job, const struct location *volume,
                                  struct hold **hold, int64_t *id)
{
    json_auto_t *clone = NULL;
    json_t *request = request_at("tx-begin", volume->top_inside);
    json_object_update_new(request, json_pack("{sb sb}", "temporary", true, "empty", true));
    TRY(job_hold(job, volume, request, hold, &clone));
    *id = number_in(clone, "id");
    return NULL;
}

struct error *transaction_merge(struct job *job, int64_t id, const char *command, bool dry_run)
{
    json_t *request = request_about("tx-commit", id);
    field_put_flag(request, "dry_run", dry_run);
    field_put_text(request, "command", command);
    struct error *error = job_apply(job, &job->home, request);
    if (dry_run || (error && (job->applied || !error_is(error, ERROR_CONFLICT))))
        return error;
    job->id = id;
    if (!error)
        return job_await(job);
    g_autofree char *clone = location_of_clone(&job->home, id);
    return error_wrap(error, "nothing is committed, and transaction %" PRId64 " is kept in %s", id,
                      clone);
}
