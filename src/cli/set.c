#include "cli/command.h"
#include "volume/config.h"

static struct error *add_setting(json_t *settings, const char *word)
{
    g_auto(GStrv) parts = g_strsplit(word, "=", 2);
    AUTO_CONFIG config;
    config_init(&config);
    config.bwlimit = config.log_level = -1;
    if (parts[0])
        TRY(config_set(&config, parts[0], parts[1] ? parts[1] : ""));
    if (config.bwlimit >= 0)
        json_object_set_new(settings, "bwlimit", json_integer(config.bwlimit));
    else if (config.log_level >= 0)
        json_object_set_new(settings, "log_level", json_integer(config.log_level));
    else
        return error_new(ERROR_USAGE,
                         "only bwlimit and log_level change while mounted: for \"%.64s\", unmount "
                         "and mount",
                         parts[0] ? parts[0] : "");
    return NULL;
}

struct error *run_set(const struct command *command, char **words)
{
    g_auto(GStrv) rest = NULL;
    TRY(command_parse(
        command, words, (GOptionEntry[]){{0}},
        "As in: stagefs set /mnt/nas bwlimit=2M. It holds at once, for running uploads too,\n"
        "and until the next unmount. Only root and the mount's owner may do it.\n",
        2, G_MAXUINT, &rest));
    json_auto_t *settings = request_new("set");
    for (char **word = rest + 1; *word; word++)
        TRY(add_setting(settings, *word));
    return client_call(the_client(), rest[0], json_incref(settings), NULL);
}
