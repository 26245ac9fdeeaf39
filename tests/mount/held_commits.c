/* While the file $STAGEFS_FAULTS.held exists, stagefs-faulty publishes only when it is asked to. So
 * a test's changes get one commit, however long the machine pauses between them. */
#include <glib.h>
#include <unistd.h>

#include "publish/schedule.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
__typeof__(schedule_next) __real_schedule_next, __wrap_schedule_next;

int64_t __wrap_schedule_next(const struct schedule *schedule, const struct workload *workload)
{
    g_autofree char *sign = g_strconcat(g_getenv("STAGEFS_FAULTS"), ".held", NULL);
    int64_t due = __real_schedule_next(schedule, workload);
    bool is_held = !workload->awaited && access(sign, F_OK) == 0;
    return is_held ? MAX(due, clock_steady() + 20 * MILLISECOND) : due;
}
/* NOLINTEND(bugprone-reserved-identifier) */
