#include <stdio.h>

#include "cli/command.h"

struct error *run_sync(const struct command *command, char **words)
{
    g_autofree char *timeout = NULL;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {TIMEOUT_OPTION(timeout), {0}};
    TRY(command_parse(
        command, words, options,
        "Files that the store has refused are tried once more. Exits with 1 if it still\n"
        "refuses them, and with 3, once, after a conflict.\n",
        1, 1, &rest));
    json_auto_t *reply = NULL;
    int64_t time;
    TRY(parse_timeout(timeout, &time));
    struct error *error = client_call(the_client(), rest[0], request_within("sync", time), &reply);
    print_notices(stderr, json_object_get(reply, "conflicts"));
    print_parked(stderr, json_object_get(json_object_get(reply, "status"), "parked"));
    return error;
}
