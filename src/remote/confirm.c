#include "remote/confirm.h"

#include <inttypes.h>

#include "remote/commit_state.h"

struct proof {
    struct store *store;
    char *keys[2];
};

static struct error *look_for_proof(void *context, size_t index)
{
    const struct proof *proof = context;
    return proof->store->ops->stat(proof->store, proof->keys[index], &(struct store_item){0});
}

/* The newest record is there, and so is the note whose name tells this volume from any other. */
static struct error *confirm_by_names(const struct remote *remote, const struct record_head *head)
{
    struct record_head done = *head;
    if (head->state != RECORD_DONE && head->number > 1)
        TRY(commit_read_head(remote->journal, head->number - 1, &done));
    g_autofree char *record = records_key(head->number), *note = records_note_key(&done, NOTE_DONE);
    return pool_for(remote->workers, 2, look_for_proof,
                    &(struct proof){remote->store, {record, note}});
}

/* Gives no record where that has been pruned, and its successor tells as much. */
static struct error *confirm_by_hash(const struct remote *remote, const struct record_head *head,
                                     struct record **record)
{
    g_autoptr(record_t) next = NULL;
    TRY(records_read(remote->store, head->number, record, NULL));
    if (!*record && head->state == RECORD_DONE)
        TRY(records_read(remote->store, head->number + 1, &next, NULL));
    if (*record ? g_str_equal((*record)->head.hash.hex, head->hash.hex)
                : next && g_str_equal(next->head.previous.hex, head->hash.hex))
        return NULL;
    return error_new(ERROR_WRONG_VOLUME,
                     "%s is not the volume that the state directory %s belongs to: commit "
                     "%" PRId64 " is %s there. Check that its disk is mounted and its address "
                     "is right; to use it as it is, or if its history has been pruned past "
                     "that commit, mount with a new state directory",
                     remote->store->name, journal_directory(remote->journal), head->number,
                     *record ? "different" : "missing");
}

/* A power cut at the store can lose a note. */
static struct error *restore_note(const struct remote *remote, struct record *record)
{
    journal_enter(remote->journal);
    steps_load_outcomes(remote->journal, record->head.number, record->steps);
    record_load_attempts(remote->journal, record);
    TRY(journal_leave(remote->journal, NULL));
    return records_write_note(remote->store, record, NOTE_DONE);
}

struct error *confirm_volume(const struct remote *remote, enum role role)
{
    struct record_head head;
    TRY(commit_read_head(remote->journal, 0, &head));
    int64_t stored = head.number - (head.state == RECORD_PREPARED);
    if (stored == 0)
        return NULL;
    if (stored != head.number)
        TRY(commit_read_head(remote->journal, stored, &head));
    if (head.state == RECORD_DONE || role == ROLE_HOLDER) {
        AUTO_ERROR *error = confirm_by_names(remote, &head);
        if (!error_is(error, ERROR_ABSENT))
            return g_steal_pointer(&error);
    }
    g_autoptr(record_t) record = NULL;
    TRY(confirm_by_hash(remote, &head, &record));
    return record && head.state == RECORD_DONE && role != ROLE_FOLLOWER
               ? restore_note(remote, record)
               : NULL;
}

static struct error *replaced(void)
{
    return error_new(ERROR_OTHER_WRITER, "another writer has taken the store over");
}

struct error *confirm_no_later_record(const struct remote *remote)
{
    struct record_head before, after;
    bool exists = false;
    TRY(commit_read_head(remote->journal, 0, &before));
    TRY(records_has(remote->store, before.number + 1, &exists));
    TRY(commit_read_head(remote->journal, 0, &after));
    return exists && after.number == before.number ? replaced() : NULL;
}

struct error *confirm_no_successor(const struct remote *remote)
{
    struct record_head head;
    g_autofree char *successor = NULL;
    g_autoptr(record_t) found = NULL;
    TRY(commit_read_head(remote->journal, 0, &head));
    if (head.state == RECORD_PREPARED)
        TRY(records_read(remote->store, head.number, &found, NULL));
    if (found && !g_str_equal(found->head.hash.hex, head.hash.hex))
        return replaced();
    if (head.state != RECORD_PREPARED || found)
        TRY(records_read_successor(remote->store, head.number, &successor));
    return successor && !g_str_equal(successor, remote->writer) ? replaced() : NULL;
}
