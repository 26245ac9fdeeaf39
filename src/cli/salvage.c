#include <stdio.h>

#include "base/clock.h"
#include "base/path.h"
#include "cli/command.h"
#include "control/unmount.h"
#include "ops/salvage.h"

struct error *run_salvage(const struct command *command, char **words)
{
    g_auto(GStrv) rest = NULL;
    TRY(command_parse(
        command, words, (GOptionEntry[]){{0}},
        "For a mount that another writer has replaced, or whose journal was damaged.\n"
        "No file is overwritten.\n",
        2, 2, &rest));
    g_autofree char *mountpoint = path_resolve(rest[0]);
    if (!is_stagefs_mountpoint(mountpoint))
        return error_new(ERROR_USAGE, "%s is not the mountpoint of a stagefs", rest[0]);
    AUTO_JOB job = job_new(&the_client()->access, NEVER);
    size_t copied = 0, failed = 0;
    TRY(salvage(&job, mountpoint, rest[1], &copied, &failed));
    printf("%zu files copied\n", copied);
    return failed ? error_new(ERROR_PERMANENT, "%zu files could not be copied", failed) : NULL;
}
