/* A checkpoint's tables, out of a journal and into one. See docs/format.md. */
#include <inttypes.h>
#include <string.h>

#include "base/path.h"
#include "base/scope.h"
#include "journal/checkpoint.h"
#include "journal/clones.h"
#include "journal/db.h"
#include "journal/facts.h"

#define CHECKPOINT_FORMAT 1
G_STATIC_ASSERT(CLONES_INO == INT64_C(3) << 52); /* as the scripts have it */

static const char export_script[] =
#include "journal/export.inc"
    "PRAGMA main.user_version = " G_STRINGIFY(CHECKPOINT_FORMAT) "; COMMIT";

static const char import_script[] =
#include "journal/import.inc"
    ;

struct export
{
    struct journal *journal;
    sqlite3 *db;
    char *path;
};

/* The export's own file is new, so what is corrupt is the journal. */
static struct error *export_error(const struct export *export, int code)
{
    const char *text = sqlite3_errmsg(export->db);
    return code == SQLITE_CORRUPT ? db_note_damage(export->journal, text)
                                  : error_new(ERROR_RETRYABLE, "%s: %s", export->path, text);
}

static struct error *end_export(struct export *export, int code)
{
    struct error *error = code == SQLITE_OK ? NULL : export_error(export, code);
    sqlite3_close(export->db);
    g_free(export->path);
    g_free(export);
    return error;
}

static char *attach_to_read(const char *path, const char *flags, const char *name)
{
    g_autofree char *escaped = g_uri_escape_string(path, "/", FALSE);
    return g_strdup_printf("ATTACH 'file:%s?%s' AS %s", escaped, flags, name);
}

/* A second connection keeps the state of its first read while the journal goes on. */
struct error *export_begin(struct journal *journal, const char *path, bool is_base,
                           struct export **result)
{
    TRY(db_commit_deferred(journal));
    struct export *export = NEW(struct export, .journal = journal, .path = g_strdup(path));
    g_autofree char *attach = attach_to_read(db_path(journal), "mode=ro", "j");
    g_autofree char *script = g_strdup_printf(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; %s; CREATE TEMP VIEW kind AS "
        "SELECT %d AS is_base; BEGIN; SELECT count(*) FROM j.settings",
        attach, is_base);
    int code = sqlite3_open_v2(path, &export->db,
                               SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_URI, NULL);
    sqlite3_db_config(export->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    code = code ? code : sqlite3_exec(export->db, script, NULL, NULL, NULL);
    if (code)
        return end_export(export, code);
    *result = export;
    return NULL;
}

static int is_cancelled(void *flag)
{
    return *(const atomic_bool *)flag;
}

struct error *export_finish(struct export *export, const atomic_bool *cancelled)
{
    sqlite3_progress_handler(export->db, 100000, is_cancelled, (void *)cancelled);
    return end_export(export, sqlite3_exec(export->db, export_script, NULL, NULL, NULL));
}

static void is_name(sqlite3_context *call, G_GNUC_UNUSED int count, sqlite3_value **values)
{
    const char *text = sqlite3_value_type(*values) == SQLITE_TEXT
                           ? (const char *)sqlite3_value_text(*values)
                           : NULL;
    sqlite3_result_int(call, text && strlen(text) == (size_t)sqlite3_value_bytes(*values) &&
                                 path_name_is_safe(text));
}

static int take_answer(void *answer, G_GNUC_UNUSED int count, char **values,
                       G_GNUC_UNUSED char **names)
{
    *(char **)answer = g_strdup(*values);
    return SQLITE_ABORT;
}

/* Runs the script up to its first row. SQLite's complaints about the file must not be taken for
 * damage of the journal. */
static struct error *ask(struct journal *journal, const char *script, char **answer)
{
    int code = sqlite3_exec(db_handle(journal), script, take_answer, answer, NULL) & 0xff;
    if (code == SQLITE_FULL || code == SQLITE_IOERR)
        return db_error(journal);
    return !code || *answer ? NULL
                            : error_new(ERROR_DAMAGED, "%s", sqlite3_errmsg(db_handle(journal)));
}

/* SQLite would hold all rows of a table with a trigger in memory before it inserts the first. */
static struct error *import_without_triggers(struct journal *journal, char **fault)
{
    sqlite3_db_config(db_handle(journal), SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    struct error *error = ask(journal, import_script, fault);
    sqlite3_db_config(db_handle(journal), SQLITE_DBCONFIG_ENABLE_TRIGGER, 1, NULL);
    return error;
}

static struct error *import_attached(struct journal *journal, int64_t commit)
{
    g_autofree char *format = NULL, *fault = NULL;
    TRY(ask(journal, "PRAGMA c.user_version", &format));
    if (g_ascii_strtoll(format, NULL, 10) > CHECKPOINT_FORMAT)
        return error_new(
            ERROR_INVALID,
            "it has format %s, and this stagefs knows formats up to %d: upgrade stagefs", format,
            CHECKPOINT_FORMAT);
    TRY(import_without_triggers(journal, &fault));
    if (fault)
        return error_new(ERROR_DAMAGED, "%s", fault);
    if (DB_NUMBER(journal, "SELECT max(number) FROM records") != commit)
        return error_new(ERROR_DAMAGED, "it does not hold commit %" PRId64, commit);
    facts_from_events(journal, 0);
    return NULL;
}

struct error *checkpoint_import(struct journal *journal, const char *path, int64_t commit)
{
    g_autofree char *attach = attach_to_read(path, "immutable=1", "c"), *nothing = NULL;
    sqlite3_create_function(db_handle(journal), "is_name", 1, SQLITE_UTF8 | SQLITE_DIRECTONLY, NULL,
                            is_name, NULL, NULL);
    TRY(db_script(journal, "PRAGMA cell_size_check = ON"));
    TRY(ask(journal, attach, &nothing));
    struct error *error =
        db_begin(journal) ?: journal_end_transaction(journal, import_attached(journal, commit));
    db_forget_caches(journal);
    return error_first(error, db_script(journal, "DETACH c; PRAGMA cell_size_check = OFF"));
}
