#include <signal.h>
#include <stdio.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/command.h"
#include "volume/checkup.h"

static void print_finding(void *json, enum grade grade, const char *topic, const char *words)
{
    static const char *const grades[] = {"ok", "note", "warning", "failed"};
    g_autofree char *text = text_printable(words);
    json_auto_t *finding =
        json_pack("{ss ss ss}", "grade", grades[grade], "topic", topic, "text", text);
    if (*(gboolean *)json)
        print_json(finding);
    else
        printf("%-9s%-10s%s\n", grades[grade], topic, text);
    fflush(stdout);
}

struct error *run_doctor(const struct command *command, char **words)
{
    gboolean json = FALSE;
    g_auto(GStrv) lists = NULL, rest = NULL;
    const GOptionEntry options[] = {
        MOUNT_OPTIONS(lists), FLAG_OPTION("json", json, "Print one JSON object on each line"), {0}};
    TRY(command_parse(
        command, words, options,
        STORE_HELP "It writes and removes a few scratch files under .stagefs, unless ro is given.\n"
                   "The volume may be mounted meanwhile.\n",
        1, 1, &rest));
    AUTO_CONFIG config;
    config_init(&config);
    TRY(config_load(&config, rest[0], (const char *const *)lists));
    log_set_level(config.log_level);
    signal(SIGPIPE, SIG_IGN);
    AUTO_ERROR *error = checkup_run(
        &(struct checkup){.config = &config, .report = print_finding, .context = &json});
    return error_reword(g_steal_pointer(&error), "the store has failed a test");
}
