#include "inspect/replay.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/text.h"
#include "journal/queries.h"
#include "journal/snapshots.h"
#include "publish/ledger.h"

/* Sets *more unless the log ends here. */
static struct error *replay_next(struct store *store, struct journal *journal,
                                 struct record_head *head, bool *more)
{
    g_autoptr(record_t) record = NULL;
    g_autofree char *key = ledger_record_key(head->number + 1);
    TRY(ledger_read(store, head->number + 1, &record, NULL));
    if (record) {
        TRY(ledger_blame(store, key, record_check_link(record, head)));
        TRY(error_ignore(error_ignore(ledger_read_note(store, record, NOTE_DONE), ERROR_ABSENT),
                         ERROR_DAMAGED));
    }
    *more = record && record->head.state == RECORD_DONE;
    if (!*more)
        return NULL;
    *head = record->head;
    journal_enter(journal);
    record_apply(journal, record, false);
    for (size_t seq = 0; seq < record->steps->len; seq++)
        if (((struct step *)record->steps->pdata[seq])->outcome != STEP_PENDING)
            step_conclude(journal, head->number, seq, record->steps->pdata[seq]);
    struct error *error = journal_commit(journal, NULL);
    return journal_leave(
        journal, error || !journal_wal_is_long(journal) ? error : journal_checkpoint(journal));
}

static struct error *replay_into(struct store *store, struct journal *journal, int64_t commit)
{
    struct record_head head = {0};
    int64_t highest = commit;
    if (!commit)
        TRY(ledger_highest(store, &highest));
    for (bool more = true; more && (!commit || head.number < commit);)
        TRY(replay_next(store, journal, &head, &more));
    /* The very last commit may still be running. */
    if (head.number >= highest - !commit)
        return head.number
                   ? NULL
                   : error_new(ERROR_PERMANENT, ENOENT, "%s has no stagefs history", store->name);
    g_autofree char *key = ledger_record_key(head.number + 1);
    return ledger_blame(store, key,
                        error_new(ERROR_DAMAGED, EIO, "it or its note is missing or incomplete"));
}

struct error *replay_store(struct store *store, int64_t commit, char **result)
{
    g_autofree char *directory = g_dir_make_tmp("stagefs-XXXXXX", NULL);
    struct journal *journal = NULL;
    if (!directory)
        return error_new(ERROR_PERMANENT, EIO, "cannot make a scratch directory in %s: set TMPDIR",
                         g_get_tmp_dir());
    struct error *error = journal_open(directory, &journal);
    error = error ? error : replay_into(store, journal, commit);
    journal_close(journal);
    if (error)
        replay_remove(directory);
    else
        *result = g_steal_pointer(&directory);
    return error;
}

void replay_remove(const char *directory)
{
    static const char *const names[] = {"journal.db", "journal.db-wal", "journal.db-shm", "lock"};
    for (size_t i = 0; directory && i < G_N_ELEMENTS(names); i++) {
        g_autofree char *path = g_build_filename(directory, names[i], NULL);
        unlink(path);
    }
    if (directory)
        rmdir(directory);
}

struct error *moment_resolve(struct journal *journal, const char *text, int64_t *commit)
{
    struct record_head head;
    int64_t time;
    journal_enter(journal);
    int64_t event = snapshot_event(journal, text);
    bool valid = event || g_ascii_string_to_signed(text, 10, 1, INT64_MAX, commit, NULL);
    if (event)
        *commit = commit_of_event(journal, event);
    else if (!valid && (valid = text_parse_time(text, &time, NULL)))
        *commit = commit_at_time(journal, time);
    bool done =
        valid && *commit && record_head_get(journal, *commit, &head) && head.state == RECORD_DONE;
    TRY(journal_leave(journal, NULL));
    if (!valid)
        return error_new(ERROR_USAGE, EINVAL,
                         "\"%.64s\" is no snapshot, commit number or time such as 2026-03-01T12:00 "
                         "or \"2h ago\"",
                         text);
    return done ? NULL
                : error_new(ERROR_PERMANENT, ENOENT, "there is no finished commit for \"%.64s\"",
                            text);
}
