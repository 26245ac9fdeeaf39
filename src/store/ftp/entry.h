/* Lines of listings, and the times in them. */
#pragma once

#include <time.h>

#include "store/store.h"

#define FTP_TIME_DIGITS 14

struct ftp_entry {
    struct store_item item;
    const char *name; /* points into the line */
    size_t name_length;
    bool year_is_guessed;
};

/* A line of MLSD. The directory itself and its parent are named "." and "..". If only the type or
 * the size is missing, the result is false and the entry has its name. */
bool ftp_parse_facts(const char *line, struct ftp_entry *entry);

/* A whole reply to MLST. What it does not tell is STORE_NOTHING, -1 or FTP_ANY_STAMP. */
struct store_item ftp_parse_mlst(const char *reply);

/* A line of LIST in Unix or DOS style. Its stamp is coarse, and in the server's time zone. */
bool ftp_parse_list_line(const char *line, int64_t now, struct ftp_entry *entry);

/* The "total 12" with which ls begins, in any language. */
bool ftp_is_total_line(const char *line);

/* Sets time and stamp from YYYYMMDDHHMMSS. A fraction is dropped: not every command shows it. */
bool ftp_parse_time(const char *text, struct store_item *item);
struct stamp ftp_format_time(int64_t time);

/* For both kinds of line. */
int64_t ftp_time_of(struct tm fields);
bool ftp_parse_size(const char *text, size_t length, int64_t *size);
/* Names the entry, and returns whether it is complete. */
bool ftp_finish_entry(struct ftp_entry *entry, const char *name, size_t length);

/* The stamp of a file whose time is not known. */
#define FTP_ANY_STAMP ((struct stamp){"*"})
