#include "journal/doubts.h"

#include "base/scope.h"
#include "journal/db.h"

#define SELECT_NAMES "SELECT key, size, stamp, spare, at_risk FROM doubted_names "

static void request_free(void *request)
{
    g_free(((struct doubted_request *)request)->stamp);
    g_free(request);
}

struct doubted_name *doubted_name_new(const char *key, int64_t size, const char *stamp)
{
    return NEW(struct doubted_name, g_strdup(key), size, g_strdup(stamp),
               .requests = g_ptr_array_new_with_free_func(request_free));
}

void doubted_name_free(void *pointer)
{
    struct doubted_name *name = pointer;
    g_free(name->key);
    g_free(name->stamp);
    g_free(name->spare);
    g_ptr_array_unref(name->requests);
    g_free(name);
}

static struct doubted_name *name_of(sqlite3_stmt *row)
{
    struct doubted_name *name = doubted_name_new(db_text(row, 0), db_int(row, 1), db_text(row, 2));
    name->spare = g_strdup(db_text(row, 3));
    name->is_at_risk = db_int(row, 4);
    return name;
}

struct doubted_name *doubted_get(struct journal *journal, const char *key)
{
    struct doubted_name *name = NULL;
    FOR_ROWS(row, journal, SELECT_NAMES "WHERE key = ?", TEXT(key))
        name = name_of(row);
    if (!name)
        return NULL;
    FOR_ROWS(row, journal,
             "SELECT size, mtime, stamp, keeps_time, wanted, count, until, sha256 "
             "FROM doubted_requests WHERE key = ?",
             TEXT(key)) {
        struct doubted_request *request =
            NEW(struct doubted_request, db_int(row, 0), db_int(row, 1), g_strdup(db_text(row, 2)),
                .keeps_time = db_int(row, 3), db_int(row, 4), db_int(row, 5), db_int(row, 6));
        g_strlcpy(request->sha256.hex, db_text(row, 7) ?: "", sizeof request->sha256.hex);
        g_ptr_array_add(name->requests, request);
    }
    return name;
}

void doubted_put(struct journal *journal, const struct doubted_name *name)
{
    int64_t rows = 0;
    DB_RUN(journal, "DELETE FROM doubted_names WHERE key = ?", TEXT(name->key));
    DB_RUN(journal, "DELETE FROM doubted_requests WHERE key = ?", TEXT(name->key));
    FOR_EACH(struct doubted_request, request, name->requests)
        if (request->count > 0)
            DB_RUN(journal, "INSERT INTO doubted_requests VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                   TEXT(name->key), INT(rows++), INT(request->size), INT(request->mtime),
                   TEXT(request->stamp), TEXT(request->sha256.hex), INT(request->keeps_time),
                   INT(request->is_wanted), INT(request->count), INT(request->until));
    if (rows)
        DB_RUN(journal, "INSERT INTO doubted_names VALUES (?, ?, ?, ?, ?)", TEXT(name->key),
               INT(name->size), TEXT(name->stamp), TEXT(name->spare), INT(name->is_at_risk));
}

GPtrArray *doubted_below(struct journal *journal, const char *directory)
{
    GPtrArray *names = g_ptr_array_new_with_free_func(doubted_name_free);
    FOR_ROWS(row, journal, SELECT_NAMES "WHERE ?1 = '' OR (key > ?1 || '/' AND key < ?1 || '0')",
             TEXT(directory))
        g_ptr_array_add(names, name_of(row));
    return names;
}

bool doubted_any(struct journal *journal)
{
    return DB_NUMBER(journal, "SELECT 1 FROM doubted_names");
}

bool doubted_has_spare(struct journal *journal, const char *spare)
{
    return DB_NUMBER(journal, "SELECT 1 FROM doubted_names WHERE spare = ?", TEXT(spare));
}

void doubted_forget_all(struct journal *journal)
{
    if (!doubted_any(journal))
        return;
    DB_RUN(journal, "DELETE FROM doubted_names");
    DB_RUN(journal, "DELETE FROM doubted_requests");
}
