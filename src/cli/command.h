/* The commands of the program, and what they share. A process runs one command, so options are
 * static variables, which are set before any thread starts and only read afterwards. */
#pragma once

#include "cli/words.h"
#include "control/client.h"
#include "ops/job.h"

struct command {
    const char *name;
    const char *arguments; /* as in a usage line */
    const char *summary;
    unsigned least, most; /* of the words that are no options */
    struct error *(*run)(char **words);
    const char *details;         /* for --help; may be NULL */
    const GOptionEntry *options; /* may be NULL */
    /* Stands in for command_parse, unless it is NULL. */
    struct error *(*parse)(const struct command *command, char **typed, char ***words);
    enum word words[2];   /* what the first ones are; with a path among them, it takes --store */
    enum store_need need; /* of a volume that is not mounted; `parse` may change its mind */
};

/* Each of these ends with an empty one. */
extern const struct command mount_commands[], status_commands[], file_commands[], change_commands[],
    inbox_commands[], history_commands[], feed_commands[], audit_commands[], recovery_commands[];
/* The program under the names by which mount(8) and umount(8) call it, and by which a
 * command starts a daemon. */
enum { MOUNT_HELPER, UMOUNT_HELPER, DAEMON_HELPER };
extern const struct command helper_commands[];

/* The first of `typed` is the command's name. Sets the options, and gives the other words. */
struct error *command_parse(const struct command *command, char **typed, char ***words);

/* The same for a command that ends in "-- COMMAND...", which becomes `given.program`. */
struct error *command_parse_with_program(const struct command *command, char **typed,
                                         char ***words);

/* The options of more than one table. */
extern struct shared_options {
    char *timeout, *volume, *store; /* the last two are --store, and all after -o */
    char **program;
    gboolean json, no_wait, dry_run, service;
} given;

#define OPTIONS(...) ((const GOptionEntry[]){__VA_ARGS__, {0}})
#define OPTION(name, letter, type, variable, help, value)                                          \
    {                                                                                              \
        name, letter, 0, G_OPTION_ARG_##type, &(variable), help, value                             \
    }
#define FLAG_OPTION(name, variable, help) OPTION(name, 0, NONE, variable, help, NULL)
/* Values are bytes, like file names, and not text in the locale's encoding. */
#define VALUE_OPTION(name, variable, help, value) OPTION(name, 0, FILENAME, variable, help, value)

#define TIMEOUT_OPTION                                                                             \
    OPTION("timeout", 't', FILENAME, given.timeout, "Exit with 75 after waiting this long",        \
           "SECONDS")
#define SERVICE_OPTION                                                                             \
    FLAG_OPTION("service", given.service, "Exit with 77, not 1, if the login is refused")
#define OBJECT_OPTION FLAG_OPTION("json", given.json, "Print one JSON object")
#define LINES_OPTION FLAG_OPTION("json", given.json, "Print one JSON object on each line")

#define SOURCE_HELP                                                                                \
    "SOURCE is a mounted path, a state directory or a store. Nothing in it is changed.\n"

/* Without --timeout it gives NEVER. */
struct error *parse_timeout(int64_t *time);
struct error *parse_id(const char *text, int64_t *id);

/* The process's way to daemons. It shows progress on standard error. */
struct client *the_client(void);

/* A field's text, made harmless for a terminal; "" if it is missing. */
char *shown(json_t *object, const char *key);
void print_notices(FILE *stream, json_t *notices);
/* Objects that have "what", "path", and perhaps "to" or "detail". */
void print_changes(FILE *stream, json_t *changes);
void print_json(json_t *value);
