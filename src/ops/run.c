#include "ops/run.h"

#include "base/path.h"
#include "ops/private_copy.h"
#include "ops/program.h"

struct error *run_in_clone(struct job *job, const struct run *run, int *status)
{
    AUTO_PRIVATE_COPY copy = {0};
    job->deadline = NEVER;
    TRY(job_locate(job, run->directory, &job->home));
    TRY(private_copy_begin(job, &job->home, &copy));
    struct program program = {run->command, .start = copy.path};
    if (!run->relative && !job->home.label)
        program = (struct program){run->command, run->directory, {{copy.path, run->directory}}};
    *status = program_run(&program).status;
    if (*status)
        return error_new(ERROR_CANCELLED, "%s ended with status %d, so nothing is committed",
                         run->command[0], *status);
    /* The clone has gone with a daemon that has died, so that is a failure for good. */
    g_autofree char *top = g_strdup(job->home.top);
    TRY(job_locate(job, top, &job->home));
    TRY(error_reclassify(private_copy_collect(job, &job->home, &copy), ERROR_PERMANENT));
    job->deadline = deadline_after(job->timeout);
    return transaction_merge(job, copy.clone, path_name(run->command[0]), run->dry_run);
}
