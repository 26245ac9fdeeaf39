#include "remote/claim.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/scope.h"
#include "remote/commit_state.h"
#include "remote/sidecars.h"
#include "remote/trash.h"

#define POLL_INTERVAL (250 * MILLISECOND)

struct claim {
    struct remote *remote;
    struct journal *journal;
    struct store *store;
    int64_t takeover_up_to;  /* the newest commit whose writer may be replaced */
    int64_t lease;           /* the configured one */
    struct record_head head; /* the newest, as last examined */
    char *successor;         /* the writer that has taken over from its author, if any has */
    int64_t awaited_commit;  /* another writer's, whose lease has been waited out */
    int64_t contested_until;
};

struct claim *claim_new(struct remote *remote, bool takeover)
{
    return NEW(struct claim, remote, remote->journal, remote->store, takeover ? INT64_MAX : 0,
               .lease = remote_next_lease(remote));
}

void claim_free(struct claim *claim)
{
    g_free(claim->successor);
    g_free(claim);
}

static const char *holder_of(const struct claim *claim)
{
    return claim->successor ?: claim->head.writer;
}

static bool is_foreign(const struct claim *claim)
{
    return claim->head.number && !g_str_equal(holder_of(claim), claim->remote->writer);
}

struct error *claim_examine(struct claim *claim, bool *ours)
{
    const struct record_head *head = &claim->head;
    g_clear_pointer(&claim->successor, g_free);
    TRY(remote_catch_up(claim->remote, true));
    TRY(commit_read_head(claim->journal, 0, &claim->head));
    if (head->state != RECORD_PREPARED)
        TRY(records_read_successor(claim->store, head->number, &claim->successor));
    if (head->claimed && is_foreign(claim) && head->number > claim->takeover_up_to)
        return error_new(
            ERROR_CLAIM_REFUSED,
            "%s is being written by %s%s. Unmount it there or mount with -o ro; if that "
            "mount is gone for good, use -o takeover",
            claim->store->name, claim->successor ? "a mount that has taken over from " : "",
            head->holder);
    *ours = head->claimed && g_str_equal(head->writer, claim->remote->writer);
    return *ours ? NULL : sidecars_refuse_lost_end(claim->store, head->number);
}

/* A writer that is alive may finish its commit meanwhile, which ends the wait too. */
static struct error *await_lease(struct claim *claim)
{
    g_autoptr(record_t) record = NULL;
    TRY(commit_load_unfinished(claim->journal, &record, NULL));
    if (!record)
        return NULL;
    int64_t end = clock_boot() + record->head.lease + record->head.lease / 8;
    log_say(LOG_NOTICE, "waiting up to %" PRId64 " s for %s to stop working on commit %" PRId64,
            (end - clock_boot()) / SECOND + 1, record->head.holder, record->head.number);
    while (record->head.state != RECORD_DONE && clock_boot() < end) {
        if (claim->store->cancelled)
            return error_new(ERROR_INTERRUPTED, "the takeover was cancelled");
        clock_sleep(MIN(end - clock_boot(), POLL_INTERVAL));
        TRY(commit_adopt_note(claim->journal, claim->store, record, NOTE_DONE));
    }
    claim->awaited_commit = record->head.number;
    remote_doubt_claim(claim->remote);
    return NULL;
}

/* Marks the newest commit as this writer's to finish and to follow. */
static struct error *succeed(struct claim *claim)
{
    claim->awaited_commit = 0;
    TRY(records_write_successor(claim->store, claim->head.number, claim->remote->writer));
    return trash_inherit(claim->remote->trash, holder_of(claim), true);
}

/* A writer whose commit is done has no step left to send, and the next number fences it. */
struct error *claim_displace(struct claim *claim)
{
    const struct record_head *head = &claim->head;
    bool foreign = is_foreign(claim), unfinished = head->state != RECORD_DONE;
    if (foreign && head->claimed)
        claim->contested_until = clock_boot() + claim->lease;
    if (foreign)
        TRY(unfinished || claim->successor
                ? succeed(claim)
                : trash_inherit(claim->remote->trash, holder_of(claim), head->claimed));
    /* Whoever left the mark may have failed before it got to this. */
    if (claim->successor && !g_str_equal(head->writer, claim->remote->writer))
        TRY(trash_inherit(claim->remote->trash, head->writer, true));
    if (unfinished && (foreign || claim->successor) && claim->awaited_commit != head->number) {
        TRY(await_lease(claim));
        return error_new(ERROR_OTHER_WRITER, "%s goes on writing to the store", head->holder);
    }
    TRY(trash_open(claim->remote->trash));
    records_flush_later(claim->store, head);
    return NULL;
}

void claim_settle(struct claim *claim)
{
    claim->takeover_up_to = 0;
}

void claim_postpone(struct claim *claim)
{
    int64_t stored = claim->head.number - (claim->head.state == RECORD_PREPARED);
    claim->takeover_up_to = CLAMP(stored, 0, claim->takeover_up_to);
}

int64_t claim_contested_until(const struct claim *claim)
{
    return claim->contested_until;
}
