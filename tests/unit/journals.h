/* Journals in temporary directories, and plain SQL on them. Include it after cmocka.h. */
#pragma once

#include <ftw.h>
#include <sqlite3.h>
#include <stdio.h>

#include "journal/journal.h"

static inline void succeeds(struct error *error)
{
    if (error)
        fail_msg("%s", error->message);
}

static inline int remove_one(const char *path, G_GNUC_UNUSED const struct stat *status,
                             G_GNUC_UNUSED int type, G_GNUC_UNUSED struct FTW *walk)
{
    return remove(path);
}

static inline void remove_state(char **directory)
{
    nftw(*directory, remove_one, 8, FTW_DEPTH | FTW_PHYS);
    g_free(*directory);
}

#define AUTO_STATE(name)                                                                           \
    __attribute__((cleanup(remove_state))) char *name = g_dir_make_tmp("stagefs-XXXXXX", NULL)

static inline int add_row(void *text, int count, char **values, G_GNUC_UNUSED char **names)
{
    for (int i = 0; i < count; i++)
        g_string_append_printf(text, "%s%c", values[i] ?: "", i + 1 < count ? '|' : '\n');
    return 0;
}

/* The rows as the sqlite3 shell prints them. */
static inline char *sql_on(const char *state, const char *script)
{
    sqlite3 *db;
    GString *text = g_string_new(NULL);
    g_autofree char *path = g_build_filename(state, "journal.db", NULL);
    if (sqlite3_open(path, &db) || sqlite3_exec(db, script, add_row, text, NULL))
        fail_msg("%s: %s", script, sqlite3_errmsg(db));
    sqlite3_close(db);
    return g_string_free(text, FALSE);
}

static inline void assert_rows(const char *state, const char *query, const char *expected)
{
    g_autofree char *rows = sql_on(state, query);
    assert_string_equal(rows, expected);
}
