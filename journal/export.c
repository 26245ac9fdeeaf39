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
#define META "(SELECT id FROM places WHERE parent = 1 AND name = '.stagefs')"
G_STATIC_ASSERT(CLONES_INO == INT64_C(3) << 52); /* as the scripts have it */

static const char export_script[] =
#include "journal/export.inc"
    "PRAGMA main.user_version = " G_STRINGIFY(CHECKPOINT_FORMAT) "; COMMIT";

static const char import_script[] =
#include "journal/import.inc"
    ;

struct export
{
    sqlite3 *db;
    char *path;
};

static struct error *end_export(struct export *export, int code)
{
    struct error *error = code == SQLITE_OK ? NULL
                                            : error_new(ERROR_RETRYABLE, "%s: %s", export->path,
                                                        sqlite3_errmsg(export->db));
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
    struct export *export = NEW(struct export, .path = g_strdup(path));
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

/* Each of these finds what would make the import unsafe. They run on the imported rows. */
static const struct {
    const char *what, *query;
} faults[] = {
    {"an inode",
     "SELECT 1 FROM nodes WHERE NOT coalesce(ino > 0 AND ino < 4 << 52 AND nlink > 0 "
     "AND typeof(size) = 'integer' AND size BETWEEN 0 AND 5120 << 30 AND mode BETWEEN 0 AND 65535 "
     "AND mode >> 12 IN (1, 2, 4, 6, 8, 10, 12) AND (mode >> 12 = 10) = (target IS NOT NULL) "
     "AND (mode >> 12 = 8) = (version IS NOT NULL) AND (ino != 1 OR mode >> 12 = 4) "
     "AND coalesce(tx >= 3 << 52, 1) AND (mode >> 12 != 4 OR (ino != 1) = "
     "(SELECT count(*) FROM entries e WHERE e.ino = nodes.ino)), 0)"},
    {"a name",
     "SELECT 1 FROM entries WHERE NOT is_name(name) OR NOT is_name(coalesce(alias, name)) "
     "OR (parent = 1 AND (alias = '.stagefs' OR (name = '.stagefs' AND ino != 3 << 52))) "
     "UNION ALL SELECT 1 FROM snapshots WHERE NOT is_name(name) OR NOT coalesce(root > 3 << 52, 0) "
     "UNION ALL SELECT 1 FROM xattrs WHERE typeof(name) != 'text' OR name = ''"},
    {"a content",
     "SELECT 1 FROM contents WHERE typeof(size) != 'integer' OR size NOT BETWEEN 0 AND 5120 << 30 "
     "OR (sums IS NOT NULL AND typeof(sums) != 'blob') "
     "OR length(sums) != ((size + 1048575) >> 20) * 8 OR length(sha256) != 64"},
    {"a place", "SELECT 1 FROM places WHERE id != 1 AND NOT coalesce(is_name(name) AND parent > 0 "
                "AND kind IN (0, 1, 2) AND coalesce(size, 0) BETWEEN 0 AND 5120 << 30 AND "
                "coalesce(pack_offset, 0) BETWEEN 0 AND 1 << 30 "
                "AND (parent IS NOT " META " OR name IN ('stage', 'attic')), 0)"},
    {"its history",
     "SELECT 1 FROM history WHERE op IS NULL UNION ALL SELECT 1 FROM steps WHERE op IS NULL "
     "OR seq < 0 UNION ALL SELECT 1 FROM settings WHERE name = 'id_bound' AND NOT value BETWEEN 0 "
     "AND 1 << 51"},
};

static void is_name(sqlite3_context *call, G_GNUC_UNUSED int count, sqlite3_value **values)
{
    const char *text = sqlite3_value_type(*values) == SQLITE_TEXT
                           ? (const char *)sqlite3_value_text(*values)
                           : NULL;
    sqlite3_result_int(call, text && strlen(text) == (size_t)sqlite3_value_bytes(*values) &&
                                 path_name_is_safe(text));
}

/* SQLite's complaints about the file must not be taken for damage of the journal. */
static struct error *blame(struct journal *journal)
{
    int code = sqlite3_errcode(db_handle(journal)) & 0xff;
    return code == SQLITE_FULL || code == SQLITE_IOERR
               ? db_error(journal)
               : error_new(ERROR_DAMAGED, "%s", sqlite3_errmsg(db_handle(journal)));
}

static int take_number(void *number, G_GNUC_UNUSED int count, char **values,
                       G_GNUC_UNUSED char **names)
{
    *(int64_t *)number = *values ? g_ascii_strtoll(*values, NULL, 10) : 0;
    return 0;
}

/* Gives the last row's number, or 0. */
static struct error *ask(struct journal *journal, const char *script, int64_t *number)
{
    *number = 0;
    return sqlite3_exec(db_handle(journal), script, take_number, number, NULL) ? blame(journal)
                                                                               : NULL;
}

/* Views, triggers and computed columns would run the file's own code. */
static struct error *check_plain(struct journal *journal)
{
    int64_t number;
    TRY(ask(journal, "PRAGMA c.user_version", &number));
    if (number > CHECKPOINT_FORMAT)
        return error_new(ERROR_INVALID,
                         "it has format %" PRId64
                         ", and this stagefs knows formats up to %d: upgrade stagefs",
                         number, CHECKPOINT_FORMAT);
    TRY(ask(journal,
            "SELECT 1 FROM c.sqlite_schema WHERE NOT coalesce(type = 'table' "
            "AND sql GLOB 'CREATE TABLE *' AND sql NOT GLOB '*(*(*', 0)",
            &number));
    return number ? error_new(ERROR_DAMAGED, "it holds more than plain tables") : NULL;
}

static struct error *import_attached(struct journal *journal, int64_t commit)
{
    int64_t found;
    TRY(check_plain(journal));
    TRY(ask(journal, import_script, &found));
    for (size_t i = 0; i < G_N_ELEMENTS(faults); i++) {
        g_autofree char *query = g_strconcat(faults[i].query, " LIMIT 1", NULL);
        TRY(ask(journal, query, &found));
        if (found)
            return error_new(ERROR_DAMAGED, "%s in it is not valid", faults[i].what);
    }
    TRY(ask(journal, "SELECT max(number) FROM records", &found));
    if (found != commit)
        return error_new(ERROR_DAMAGED, "it does not hold commit %" PRId64, commit);
    facts_from_events(journal, 0);
    return NULL;
}

struct error *checkpoint_import(struct journal *journal, const char *path, int64_t commit)
{
    int64_t nothing;
    g_autofree char *attach = attach_to_read(path, "immutable=1", "c");
    sqlite3_create_function(db_handle(journal), "is_name", 1, SQLITE_UTF8 | SQLITE_DIRECTONLY, NULL,
                            is_name, NULL, NULL);
    TRY(db_script(journal, "PRAGMA cell_size_check = ON"));
    TRY(ask(journal, attach, &nothing));
    struct error *error =
        db_begin(journal) ?: journal_end_transaction(journal, import_attached(journal, commit));
    db_forget_caches(journal);
    return error_first(error, db_script(journal, "DETACH c; PRAGMA cell_size_check = OFF"));
}
