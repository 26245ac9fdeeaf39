#include "cli/command.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"

struct shared_options given;

static gboolean add_options(G_GNUC_UNUSED const char *name, const char *value,
                            G_GNUC_UNUSED void *context, G_GNUC_UNUSED GError **error)
{
    g_autofree char *earlier = given.store;
    given.store = earlier ? g_strjoin(",", earlier, value, NULL) : g_strdup(value);
    return TRUE;
}

static const GOptionEntry store_options[] = {
    VALUE_OPTION("store", given.volume, "Take paths inside this volume, which needs no mount",
                 "STORE"),
    {"options", 'o', G_OPTION_FLAG_FILENAME, G_OPTION_ARG_CALLBACK, (void *)add_options,
     "For a store, as for mount: endpoint=, password_file=, state=", "OPTION,..."},
    {0}};

static bool takes_store(const struct command *command)
{
    for (size_t i = 0; i < G_N_ELEMENTS(command->words); i++)
        if (command->words[i] > WORD_LOCAL && command->words[i] != WORD_MOUNTPOINT)
            return true;
    return false;
}

struct error *command_parse(const struct command *command, char **typed, char ***words)
{
    g_autofree char *program = g_strconcat("stagefs ", command->name, NULL);
    g_set_prgname(program);
    g_autoptr(GOptionContext) context = g_option_context_new(command->arguments);
    g_option_context_set_summary(context, command->summary);
    g_option_context_set_description(context, command->details);
    if (command->options)
        g_option_context_add_main_entries(context, command->options, NULL);
    if (takes_store(command))
        g_option_context_add_main_entries(context, store_options, NULL);
    const GOptionEntry others[] = {
        {G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, words, NULL, NULL}, {0}};
    g_option_context_add_main_entries(context, others, NULL);
    g_auto(GStrv) copy = g_strdupv(typed);
    g_autoptr(GError) problem = NULL;
    if (!g_option_context_parse_strv(context, &copy, &problem))
        return error_new(ERROR_USAGE, "%s: see %s --help", problem->message, program);
    *words = *words ? *words : g_new0(char *, 1);
    if (g_strv_length(*words) < command->least || g_strv_length(*words) > command->most)
        return error_new(ERROR_USAGE, "usage: %s [OPTION...] %s", program, command->arguments);
    return NULL;
}

struct error *command_parse_with_program(const struct command *command, char **typed, char ***words)
{
    size_t count = 0;
    while (typed[count] && !g_str_equal(typed[count], "--"))
        count++;
    g_autofree char **own = memcpy(g_new0(char *, count + 1), typed, count * sizeof *typed);
    TRY(command_parse(command, own, words));
    given.program = typed + count + 1;
    return typed[count] && *given.program
               ? NULL
               : error_new(ERROR_USAGE, "usage: stagefs %s [OPTION...] %s", command->name,
                           command->arguments);
}

struct error *parse_timeout(int64_t *time)
{
    const char *text = given.timeout;
    *time = NEVER;
    return text ? error_wrap(text_parse_duration(text, time), "--timeout %.64s is not valid", text)
                : NULL;
}

struct error *parse_id(const char *text, int64_t *id)
{
    if (g_ascii_string_to_signed(text, 10, 1, INT64_MAX, id, NULL))
        return NULL;
    return error_new(ERROR_USAGE, "\"%.40s\" is not an id, which is a number", text);
}

char *shown(json_t *object, const char *key)
{
    g_autofree char *text = text_in(object, key);
    return text_printable(text ? text : "");
}

void print_notices(FILE *stream, json_t *notices)
{
    FOR_ITEMS(notice, notices) {
        g_autofree char *op = shown(notice, "op"), *time = shown(notice, "time");
        g_autofree char *path = shown(notice, "path"), *detail = shown(notice, "detail");
        fprintf(stream, "%-11s%s %s: %s\n", op, time, path, detail);
        g_autofree char *restore = shown(notice, "restore");
        if (*restore)
            fprintf(stream, "%-11s%s\n", "", restore);
    }
}

void print_changes(FILE *stream, json_t *changes)
{
    FOR_ITEMS(change, changes) {
        g_autofree char *what = shown(change, "what"), *path = shown(change, "path"),
                        *to = shown(change, "to");
        g_autofree char *detail = shown(change, "detail");
        fprintf(stream, "%-10s%s%s%s%s%s\n", what, path, *to ? " -> " : "", to, *detail ? ": " : "",
                detail);
    }
}

void print_json(json_t *value)
{
    json_dumpf(value, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
    putchar('\n');
}
