/* Reads a store's records in order, each with its note, and downloads those ahead side by side.
 * They take about 50 MiB of text at most, beside the one that is asked for.
 *
 * A reader belongs to one thread, which holds no journal's lock, and owns its workers. */
#pragma once

#include "remote/records.h"
#include "remote/stash.h"

struct log_source {
    struct store *store;
    struct stash *stash; /* is asked first; may be NULL */
    bool is_read_again;  /* so records and notes go to the stash */
};

struct log_entry {
    struct record *record; /* its state is RECORD_DONE if it has a whole note */
    GPtrArray *packed;     /* its text, for record_text_put */
};
void log_entry_clear(struct log_entry *entry);
#define AUTO_LOG_ENTRY __attribute__((cleanup(log_entry_clear))) struct log_entry

/* The records up to `highest`, which may be 0, are expected to exist. */
struct log_reader *log_reader_new(struct log_source source, int64_t highest);
void log_reader_free(struct log_reader *reader);
typedef struct log_reader log_reader_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(log_reader_t, log_reader_free)

/* Each number must be higher than the one before. Leaves the entry empty if there is no such
 * record, or was none at some time since the reader was made: so no writer can outrun it. */
struct error *log_reader_take(struct log_reader *reader, int64_t number, struct log_entry *entry);
