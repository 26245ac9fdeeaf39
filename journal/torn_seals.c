#include "journal/torn_seals.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/io.h"
#include "base/log.h"
#include "base/scope.h"
#include "journal/damage.h"
#include "journal/db.h"
#include "journal/notices.h"
#include "journal/tree.h"
#include "journal/wal.h"

#define COPY_NAME "journal-format-1"

static char *file_in(const struct journal *journal, const char *folder, int64_t version)
{
    return g_strdup_printf("%s/%s/%" PRId64, journal_directory(journal), folder, version);
}

/* The file may be longer than its version. Its bytes are written again, since a flush that has
 * failed leaves them in memory, where no later one would find them. */
static bool has_arrived(const char *path, int64_t size, const char *sha256)
{
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CLOEXEC);
    g_autofree char *data = g_malloc(MIB);
    EVP_MD_CTX *hash = sha256_begin();
    int64_t at = 0;
    for (ssize_t got;
         (got = pread(fd, data, MIN(size - at, MIB), at)) > 0 && pwrite(fd, data, got, at) == got;
         at += got)
        sha256_add(hash, data, got);
    bool same = at == size && g_strcmp0(sha256_peek(hash).hex, sha256) == 0;
    EVP_MD_CTX_free(hash);
    return same && fdatasync(fd) == 0;
}

struct error *torn_seals_find(struct journal *journal, GArray *versions, int64_t *frames)
{
    bool any = false;
    FOR_ROWS(row, journal,
             "SELECT version, size, sha256, wal_frames FROM unflushed CROSS JOIN contents "
             "ON id = version WHERE home = 2 ORDER BY wal_frames DESC") {
        int64_t version = db_int(row, 0);
        g_autofree char *path = file_in(journal, "spool", version);
        any = true;
        if (has_arrived(path, db_int(row, 1), db_text(row, 2)))
            continue;
        g_array_append_val(versions, version);
        *frames = db_int(row, 3);
    }
    TRY(journal_end_transaction(journal, NULL));
    g_autofree char *spool = g_build_filename(journal_directory(journal), "spool", NULL);
    return any ? error_ignore(io_flush_directory(spool), ERROR_ABSENT) : NULL;
}

struct error *torn_seals_undo(const struct journal *journal, int64_t frames)
{
    g_autofree char *log = g_strconcat(db_path(journal), "-wal", NULL);
    g_autofree char *index = g_strconcat(db_path(journal), "-shm", NULL);
    TRY(damage_keep_copy(journal, COPY_NAME));
    log_say(LOG_WARNING,
            "the disk lost writes that were not flushed; going back to before them. The journal "
            "as it was found is in %s/" SET_ASIDE "/" COPY_NAME,
            journal_directory(journal));
    AUTO_CLOSE int fd = open(log, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || (unlink(index) && errno != ENOENT) || ftruncate(fd, wal_length(frames)) ||
        fsync(fd))
        return error_system(errno, "%s", log);
    return NULL;
}

struct error *torn_seals_set_aside(const struct journal *journal, const GArray *versions)
{
    for (unsigned i = 0; i < versions->len; i++) {
        int64_t version = g_array_index(versions, int64_t, i);
        g_autofree char *path = file_in(journal, "spool", version);
        g_autofree char *target = file_in(journal, SET_ASIDE, version);
        if (rename(path, target) && errno != ENOENT)
            return error_system(errno, "set aside %s", path);
    }
    return NULL;
}

void torn_seals_report(struct journal *journal, const GArray *versions)
{
    for (unsigned i = 0; i < versions->len; i++) {
        int64_t version = g_array_index(versions, int64_t, i);
        int64_t ino = DB_NUMBER(journal, "SELECT ino FROM nodes WHERE version = ?", INT(version));
        g_autofree char *path = ino ? tree_path(journal, ino) : NULL;
        g_autofree char *target = file_in(journal, SET_ASIDE, version);
        notice_add(journal, "damage", ino, path ? path : "",
                   "a power cut lost some of its bytes, and the rest is in %s: write it again",
                   target);
    }
}
