/* Runs a command that lists, and hands its output over line by line. */
#pragma once

#include "store/ftp/session.h"

struct ftp_lines {
    /* Gets each line that is not empty, without its end. */
    struct error *(*take)(void *context, const char *line);
    void *context;
};

/* The command runs inside the directory, or else gets the path as its argument. */
struct error *ftp_fetch_lines(struct ftp_session *session, const char *command, const char *path,
                              bool inside, struct ftp_lines lines);
