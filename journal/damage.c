#include "journal/damage.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "base/io.h"
#include "base/log.h"
#include "base/scope.h"
#include "journal/db.h"
#include "journal/notices.h"
#include "journal/redo.h"
#include "journal/wal.h"

#define DATABASE "journal.db"
#define LOG "journal.db-wal"

struct stored_mark {
    struct flush_mark mark;
    uint64_t sum;
};

struct flush_mark flush_mark_next(struct journal *journal)
{
    struct flush_mark mark = {setting_number(journal, "flushes") + 1, journal_id_bound(journal)};
    setting_set_number(journal, "flushes", mark.flushes);
    return mark;
}

struct error *flush_mark_write(int fd, const struct flush_mark *mark)
{
    struct stored_mark stored = {*mark, XXH3_64bits(mark, sizeof *mark)};
    return error_wrap(io_write_at(fd, &stored, sizeof stored, 0), "the journal's flush mark");
}

struct flush_mark flush_mark_read(const char *directory)
{
    g_autofree char *path = g_build_filename(directory, FLUSH_MARK, NULL);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stored_mark stored;
    bool valid = fd >= 0 && read(fd, &stored, sizeof stored) == sizeof stored &&
                 stored.sum == XXH3_64bits(&stored.mark, sizeof stored.mark);
    return valid ? stored.mark : (struct flush_mark){0};
}

bool journal_is_behind(struct journal *journal, const struct flush_mark *mark)
{
    return setting_number(journal, "flushes") < mark->flushes;
}

char *damaged_copy_name(const struct flush_mark *mark)
{
    return g_strdup_printf("journal-%" PRId64, mark->flushes);
}

static struct error *copy_file(const char *from, int to_directory, const char *name)
{
    g_autofree char *path = g_build_filename(from, name, NULL);
    AUTO_CLOSE int source = open(path, O_RDONLY | O_CLOEXEC);
    if (source < 0)
        return errno == ENOENT ? NULL : error_system(errno, "%s", path);
    AUTO_CLOSE int target =
        openat(to_directory, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (target >= 0)
        TRY(io_copy(source, target, NULL));
    return target < 0 || fsync(target) ? error_system(errno, "%s", name) : NULL;
}

static struct error *copy_files(const char *state, const char *target)
{
    g_autofree char *parent = g_path_get_dirname(target);
    g_autofree char *partial = g_build_filename(parent, "journal.part", NULL);
    AUTO_CLOSE int fd =
        g_mkdir_with_parents(partial, 0700) ? -1 : open(partial, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_system(errno, "%s", partial);
    TRY(copy_file(state, fd, DATABASE));
    TRY(copy_file(state, fd, LOG));
    TRY(copy_file(state, fd, REDO_LOG));
    if (fsync(fd) || rename(partial, target))
        return error_system(errno, "%s", partial);
    return io_flush_directory(parent) ?: io_flush_directory(state);
}

struct error *damage_keep_copy(const struct journal *journal, const char *name)
{
    g_assert(
        !db_handle(journal)); /* closing a descriptor of the database would drop SQLite's locks */
    g_autofree char *target = g_build_filename(journal_directory(journal), SET_ASIDE, name, NULL);
    if (access(target, F_OK) == 0)
        return NULL;
    return error_wrap(copy_files(journal_directory(journal), target),
                      "the journal %s is damaged, and stays untouched until there is a copy of it",
                      db_path(journal));
}

void damage_record(struct journal *journal, const struct flush_mark *mark)
{
    g_autofree char *name = damaged_copy_name(mark);
    setting_set_text(journal, "damaged_copy", name);
    setting_set_number(journal, "damage_is_new", 1);
    setting_set_number(journal, "flushes", mark->flushes);
    journal_raise_id_bound(journal, mark->id_bound);
    setting_set_number(journal, "damage_notice", 0);
    damage_notify(journal);
}

int64_t damage_notice(struct journal *journal)
{
    return DB_NUMBER(journal, "SELECT event FROM notices WHERE event = ? AND op = 'damage'",
                     INT(setting_number(journal, "damage_notice")));
}

void damage_notify(struct journal *journal)
{
    g_autofree char *copy = journal_damaged_copy(journal);
    if (!copy || damage_notice(journal))
        return;
    notice_add(journal, "damage", 0, "",
               "the journal was damaged, and has lost changes that were flushed. What could be "
               "recovered of them is in %s, with a copy of the journal and its redo log; stagefs "
               "salvage copies it "
               "out",
               copy);
    setting_set_number(journal, "damage_notice", event_last(journal));
}

bool journal_is_corrupt(const struct journal *journal)
{
    return db_damage(journal) != NULL;
}

char *journal_damaged_copy(struct journal *journal)
{
    g_autofree char *name = setting_text(journal, "damaged_copy");
    g_autofree char *path = g_build_filename(journal_directory(journal), SET_ASIDE, name, NULL);
    return name && access(path, F_OK) == 0 ? g_steal_pointer(&path) : NULL;
}

static void remove_mended(const char *directory)
{
    AUTO_CLOSE int fd = open(directory, O_RDONLY | O_CLOEXEC);
    unlinkat(fd, DATABASE, 0);
    unlinkat(fd, LOG, 0);
    unlinkat(fd, REDO_LOG, 0);
    rmdir(directory);
}

static struct error *make_mended(const char *copy, const char *directory)
{
    AUTO_CLOSE int from = open(copy, O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int to =
        g_mkdir_with_parents(directory, 0700) ? -1 : open(directory, O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int log = openat(from, LOG, O_RDONLY | O_CLOEXEC);
    if (log < 0)
        return error_system(errno, "%s/" LOG, copy);
    AUTO_CLOSE int mended = openat(to, LOG, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (mended < 0 || linkat(from, DATABASE, to, DATABASE, 0) ||
        (linkat(from, REDO_LOG, to, REDO_LOG, 0) && errno != ENOENT))
        return error_system(errno, "%s", directory);
    return wal_mend(log, mended);
}

/* The redo log's entries count only if the mended journal has their epoch, and so their state. */
struct error *journal_open_mended(const char *copy, struct journal **journal)
{
    g_autofree char *directory = g_build_filename(copy, "mended", NULL);
    g_autofree char *redo = g_build_filename(directory, REDO_LOG, NULL);
    remove_mended(directory);
    struct error *unmade = make_mended(copy, directory);
    struct error *error = unmade ?: journal_open_to_read(directory, journal);
    /* An entry that meets the damage must not hide what was flushed before it. */
    if (error && !unmade && unlink(redo) == 0) {
        log_error(LOG_WARNING, error_wrap(error, "%s/" REDO_LOG " cannot be replayed", copy));
        error = journal_open_to_read(directory, journal);
    }
    if (error)
        remove_mended(directory);
    return error;
}

void journal_close_mended(struct journal *journal)
{
    g_autofree char *directory = g_strdup(journal_directory(journal));
    journal_close(journal);
    remove_mended(directory);
}
