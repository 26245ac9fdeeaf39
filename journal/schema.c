/* schema.sql is the only description of the tables. A migration compares the journal with it, so a
 * table that has not changed is not copied, and the result cannot differ from a new journal. */
#include "journal/schema.h"

#include "journal/clones.h"
#include "journal/db.h"
#include "journal/facts.h"

static const char schema[] =
#include "journal/schema.inc"
    ;

static const char from_format_1[] =
#include "journal/from_format_1.inc"
    ;

#define SET_FORMAT "PRAGMA user_version = " G_STRINGIFY(JOURNAL_FORMAT) ";"
#define SET_APPLICATION "PRAGMA application_id = " G_STRINGIFY(JOURNAL_APPLICATION_ID) ";"

#define PRESENT "FROM main.sqlite_schema WHERE name NOT GLOB 'sqlite_*' AND "
#define CHANGED_TABLES PRESENT "type = 'table' AND sql NOT IN (SELECT sql FROM wanted)"
#define MISSING "FROM wanted WHERE name NOT IN (SELECT name FROM main.sqlite_schema) AND "

/* The rows of each of these queries are statements. */
static const char *const before_script[] = {
    "SELECT format('DROP %s \"%w\"', type, name) " PRESENT "type != 'table' AND (type != 'index' "
    "OR sql NOT IN (SELECT sql FROM wanted) OR tbl_name IN (SELECT name " CHANGED_TABLES ")) "
    "ORDER BY type",
    "SELECT format('ALTER TABLE \"%w\" RENAME TO \"old_%w\"', name, name) " CHANGED_TABLES,
    "SELECT sql " MISSING "type = 'table'",
    "SELECT format('INSERT INTO %s (%s) SELECT %s FROM old_%s', name, shared, shared, name) FROM "
    "(SELECT w.name, group_concat(c.name) AS shared FROM wanted w, pragma_table_info(w.name) c "
    "WHERE c.name IN (SELECT name FROM pragma_table_info('old_' || w.name)) GROUP BY w.name)",
    "SELECT sql " MISSING "type = 'index'",
    NULL};
static const char *const after_script[] = {
    "SELECT format('DROP TABLE \"%w\"', name) " CHANGED_TABLES,
    "SELECT sql " MISSING "type IN ('trigger', 'view')", NULL};

static int add_statement(void *script, G_GNUC_UNUSED int count, char **values,
                         G_GNUC_UNUSED char **names)
{
    g_string_append_printf(script, "%s;", *values);
    return 0;
}

/* After a failure SQLite may have ended the transaction, and each statement would commit. */
static void run(struct journal *journal, const char *script)
{
    if (!journal_has_failed(journal) && sqlite3_exec(db_handle(journal), script, NULL, NULL, NULL))
        db_fail(journal);
}

static void run_generated(struct journal *journal, const char *const *queries)
{
    for (; *queries; queries++) {
        g_autoptr(GString) script = g_string_new(NULL);
        FOR_ROWS(row, journal, *queries)
            g_string_append_printf(script, "%s;", db_text(row, 0));
        run(journal, script->str);
    }
}

/* A script that fills the temporary table `wanted` with the sqlite_schema of a new journal. */
static struct error *describe_wanted(GString *script)
{
    sqlite3 *fresh = NULL;
    g_autofree char *query =
        g_strconcat(schema,
                    "SELECT format('INSERT INTO wanted VALUES (%Q, %Q, %Q)', type, name, sql) FROM "
                    "sqlite_schema WHERE sql IS NOT NULL",
                    NULL);
    int code =
        sqlite3_open(":memory:", &fresh) ?: sqlite3_exec(fresh, query, add_statement, script, NULL);
    sqlite3_close(fresh);
    return code ? error_new(ERROR_RETRYABLE, "migrate the journal: %s", sqlite3_errstr(code))
                : NULL;
}

struct error *schema_create(struct journal *journal)
{
    TRY(db_begin(journal));
    run(journal, schema);
    run(journal, SET_APPLICATION SET_FORMAT);
    return journal_end_transaction(journal, NULL);
}

struct error *schema_migrate(struct journal *journal)
{
    g_autoptr(GString) wanted = g_string_new("CREATE TEMP TABLE wanted (type, name, sql);");
    TRY(describe_wanted(wanted) ?: db_begin(journal));
    run(journal, wanted->str);
    run_generated(journal, before_script);
    run(journal, from_format_1);
    clones_migrate(journal);
    run_generated(journal, after_script);
    run(journal, "DROP TABLE wanted;" SET_FORMAT);
    facts_from_format_1(journal);
    return error_wrap(journal_end_transaction(journal, NULL), "migrate the journal to format %d",
                      JOURNAL_FORMAT);
}
