/* What a reading command inspects: a mounted path, a state directory or a store. */
#pragma once

#include "ops/inventory.h"
#include "store/store.h"

struct archive {
    struct journal *journal; /* read-only */
    char *mount, *inside; /* for a mounted path: a path on its mount, and its own from the root */
    struct store *store;  /* for a store */
    char *scratch;        /* holds the journal if that was built from records */
};

#define ARCHIVE_HELP                                                                               \
    "SOURCE is a mounted path, a state directory or a store. Nothing in it is changed.\n"
#define STORE_OPTIONS(variable)                                                                    \
    {                                                                                              \
        "options", 'o', 0, G_OPTION_ARG_FILENAME, &(variable),                                     \
            "For a store: endpoint=, password_file=", "OPTION,..."                                 \
    }

struct error *archive_open(const char *source, const char *options, struct archive *archive);
/* For a command that looks only at what lies below a mounted path. */
struct error *archive_open_tree(const char *source, const char *options, struct archive *archive);
/* The same as of a snapshot, a commit or a time. */
struct error *archive_open_at(const struct archive *present, const char *moment,
                              struct archive *past);
void archive_close(struct archive *archive);
#define AUTO_ARCHIVE __attribute__((cleanup(archive_close))) struct archive

struct verification {
    gboolean deep, repair;
    char *head, *key; /* as typed, or NULL */
};

/* verify.c. The report has "commit", "head" and "findings", and perhaps "signed_from" and
 * "repaired". */
struct error *archive_verify(const struct archive *archive, const struct verification *what,
                             json_t **report);

enum event_format { EVENTS_TABLE, EVENTS_JSON, EVENTS_CSV };
struct event;
/* The context points to an enum event_format. */
void print_event(void *format, const struct event *event);
/* The context is a JSON array. */
void append_event(void *list, const struct event *event);
/* Text that is not UTF-8 is spelled with \xNN. NULL is left out. */
void put_readable(json_t *object, const char *key, const char *text);
