/* The commands of the program, and what they share. */
#pragma once

#include <errno.h>

#include "control/client.h"
#include "ops/job.h"

struct command {
    const char *name;
    const char *arguments; /* as in a usage line */
    const char *summary;
    struct error *(*run)(const struct command *command, char **words);
};

/* Parses options, and leaves between `least` and `most` other words. `details` is shown by --help
 * and may be NULL. */
struct error *command_parse(const struct command *command, char **words,
                            const GOptionEntry *options, const char *details, unsigned least,
                            unsigned most, char ***rest);

#define TIMEOUT_OPTION(variable)                                                                   \
    {                                                                                              \
        "timeout", 't', 0, G_OPTION_ARG_FILENAME, &(variable),                                     \
            "Exit with 75 after waiting this long", "SECONDS"                                      \
    }
#define FLAG_OPTION(name, variable, help)                                                          \
    {                                                                                              \
        name, 0, 0, G_OPTION_ARG_NONE, &(variable), help, NULL                                     \
    }
/* Values are bytes, like file names, and not text in the locale's encoding. */
#define VALUE_OPTION(name, variable, help, value)                                                  \
    {                                                                                              \
        name, 0, 0, G_OPTION_ARG_FILENAME, &(variable), help, value                                \
    }

#define MOUNT_OPTIONS(variable)                                                                    \
    {                                                                                              \
        "options", 'o', 0, G_OPTION_ARG_FILENAME_ARRAY, &(variable), "Mount options", "OPTION,..." \
    }
#define STORE_HELP                                                                                 \
    "STORE is a volume from stagefs.conf(5), /directory, s3://bucket[/prefix], or\n"               \
    "SCHEME://user@host[:port]/path with ftp, ftps, ftpes, sftp, webdav or webdavs.\n"

#define ARCHIVE_HELP                                                                               \
    "SOURCE is a mounted path, a state directory or a store. Nothing in it is changed.\n"
#define STORE_OPTIONS(variable)                                                                    \
    {                                                                                              \
        "options", 'o', 0, G_OPTION_ARG_FILENAME, &(variable),                                     \
            "For a store: endpoint=, password_file=", "OPTION,..."                                 \
    }

/* A NULL text gives NEVER. */
struct error *parse_timeout(const char *text, int64_t *time);
struct error *parse_id(const char *text, int64_t *id);

/* The process's way to daemons. It shows progress on standard error. */
struct client *the_client(void);

/* A field's text, made harmless for a terminal; "" if it is missing. */
char *shown(json_t *object, const char *key);
void print_notices(FILE *stream, json_t *notices);
void print_parked(FILE *stream, json_t *parked);
/* Objects that have "what", "path", and perhaps "to" or "detail". */
void print_changes(FILE *stream, json_t *changes);
void print_json(json_t *value);

enum event_format { EVENTS_TABLE, EVENTS_JSON, EVENTS_CSV };
void print_event(enum event_format format, json_t *event);

/* Mounts on the volume's own mountpoint if `mountpoint` is NULL. The daemon returns from this too,
 * when it ends. */
struct config;
struct error *mount_volume(struct config *config, const char *mountpoint, bool foreground);
/* As in control/unmount.h. The timeout is as it was typed, or NULL. */
struct error *unmount_volume(const char *path, const char *timeout, bool leniently);

struct error *run_mount(const struct command *command, char **words);
struct error *run_unmount(const struct command *command, char **words);
struct error *run_mount_helper(char **words);
struct error *run_umount_helper(char **words);
struct error *run_doctor(const struct command *command, char **words);
struct error *run_volumes(const struct command *command, char **words);
struct error *run_set(const struct command *command, char **words);
struct error *run_sync(const struct command *command, char **words);
struct error *run_status(const struct command *command, char **words);
struct error *run_salvage(const struct command *command, char **words);
struct error *run_promote(const struct command *command, char **words);
struct error *run_remove(const struct command *command, char **words);
struct error *run_run(const struct command *command, char **words);
struct error *run_tx(const struct command *command, char **words);
struct error *run_apply(const struct command *command, char **words);
struct error *run_wait(const struct command *command, char **words);
struct error *run_log(const struct command *command, char **words);
struct error *run_show(const struct command *command, char **words);
struct error *run_manifest(const struct command *command, char **words);
struct error *run_diff(const struct command *command, char **words);
struct error *run_verify(const struct command *command, char **words);
struct error *run_report(const struct command *command, char **words);
struct error *run_snapshot(const struct command *command, char **words);
struct error *run_restore(const struct command *command, char **words);
struct error *run_gc(const struct command *command, char **words);
