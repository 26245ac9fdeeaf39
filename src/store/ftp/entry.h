/* Lines of listings, and the times in them. */
#pragma once

#include "store/store.h"

#define FTP_TIME_DIGITS 14

struct ftp_entry {
    struct store_item item;
    const char *name; /* points into the line */
    size_t name_length;
    bool year_is_guessed;
};

/* A line of MLSD or MLST. The directory itself and its parent are named "." and "..". */
bool ftp_parse_facts(const char *line, struct ftp_entry *entry);

/* A line of LIST in Unix or DOS style. Its stamp is coarse, and in the server's time zone. */
bool ftp_parse_list_line(const char *line, int64_t now, struct ftp_entry *entry);

/* Sets time and stamp from YYYYMMDDHHMMSS. A fraction is dropped: not every command shows it. */
bool ftp_parse_time(const char *text, struct store_item *item);
struct stamp ftp_format_time(int64_t time);

/* The stamp of a file whose time is not known. */
#define FTP_ANY_STAMP ((struct stamp){"*"})
