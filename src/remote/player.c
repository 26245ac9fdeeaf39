#include "remote/player.h"

#include <inttypes.h>

#include "base/scope.h"
#include "remote/checkpoint_files.h"
#include "remote/sidecars.h"
#include "remote/snapshot_flags.h"

struct player {
    struct journal *known, *scratch;
    struct log_source source;
    int64_t commit, highest;
    struct log_reader *reader; /* NULL without a store */
    struct record_head head;
};

struct error *player_needs_store(int64_t number)
{
    return error_new(ERROR_NOT_FOUND,
                     "this state directory has no copy of commit %" PRId64
                     ", since it began with a checkpoint or was pruned: name the store instead",
                     number);
}

struct error *player_read_known(struct journal *known, int64_t number, struct record **record)
{
    struct record_head head;
    journal_enter(known);
    bool done = record_head_get(known, number, &head) && head.state == RECORD_DONE;
    g_autoptr(GBytes) text = done ? record_text_get(known, number) : NULL;
    TRY(journal_leave(known, NULL));
    if (!text)
        return NULL;
    TRY(error_wrap(record_decode(text, record), "commit %" PRId64 " in %s", number,
                   journal_directory(known)));
    (*record)->head.state = RECORD_DONE;
    (*record)->head.outcome_hash = head.outcome_hash;
    journal_enter(known);
    steps_load_outcomes(known, number, (*record)->steps);
    record_load_attempts(known, *record);
    return journal_leave(known, NULL);
}

static struct error *read_next(const struct player *player, struct log_entry *entry)
{
    int64_t number = player->head.number + 1;
    if (player->known)
        TRY(player_read_known(player->known, number, &entry->record));
    if (entry->record)
        return error_wrap(record_check_link(entry->record, &player->head),
                          "commit %" PRId64 " in the journal", number);
    if (!player->reader)
        return player_needs_store(number);
    TRY(log_reader_take(player->reader, number, entry));
    g_autofree char *key = records_key(number);
    return entry->record ? records_blame(player->source.store, key,
                                         record_check_link(entry->record, &player->head))
                         : NULL;
}

void player_apply(struct journal *journal, const struct record *record)
{
    record_apply(journal, record, false);
    for (size_t seq = 0; seq < record->steps->len; seq++)
        if (((struct step *)record->steps->pdata[seq])->outcome != STEP_PENDING)
            step_conclude(journal, record->head.number, seq, record->steps->pdata[seq]);
}

/* Sets *more unless the log ends here. */
static struct error *replay_next(struct player *player, bool *more)
{
    struct journal *journal = player->scratch;
    AUTO_LOG_ENTRY entry = {0};
    TRY(read_next(player, &entry));
    const struct record *record = entry.record;
    *more = record && record->head.state == RECORD_DONE;
    if (!*more)
        return NULL;
    player->head = record->head;
    journal_enter(journal);
    player_apply(journal, record);
    /* So that a second replay, to an earlier commit, need not download it again. */
    record_text_put(journal, record->head.number, player->known ? NULL : entry.packed);
    return journal_leave(journal, NULL);
}

/* A known journal names its base by hash. Any other is taken on trust, and left to `verify`. */
static struct error *load_base(const struct player *player)
{
    struct checkpoint_name base;
    if (player->known) {
        journal_enter(player->known);
        base = checkpoint_base(player->known);
        TRY(journal_leave(player->known, NULL));
    } else {
        TRY(checkpoint_find_base(player->source.store, &base));
    }
    if (!base.commit)
        return NULL;
    return player->source.store ? checkpoint_load(player->source, player->scratch, &base)
                                : player_needs_store(base.commit);
}

/* A full one is only a short cut, so the base will do where it is gone or damaged. */
static struct error *load_known_checkpoint(const struct player *player)
{
    struct checkpoint_name newest = {0};
    journal_enter(player->known);
    g_autoptr(GArray) announced = checkpoints_announced(player->known, 0, INT64_MAX);
    TRY(journal_leave(player->known, NULL));
    if (announced->len > 0)
        newest = g_array_index(announced, struct checkpoint_name, announced->len - 1);
    if (!newest.commit || newest.is_base || newest.commit > player->commit)
        return load_base(player);
    AUTO_ERROR *error = checkpoint_load(player->source, player->scratch, &newest);
    return error_is(error, ERROR_DAMAGED) || error_is(error, ERROR_ABSENT)
               ? load_base(player)
               : g_steal_pointer(&error);
}

static struct error *load_start(struct player *player, bool from_checkpoint)
{
    TRY(!from_checkpoint ? load_base(player)
        : player->known
            ? load_known_checkpoint(player)
            : checkpoint_load_newest(player->source, player->scratch, player->commit ?: INT64_MAX));
    journal_enter(player->scratch);
    record_head_get(player->scratch, 0, &player->head);
    return journal_leave(player->scratch, NULL);
}

struct error *player_start(const struct replay *replay, struct journal *scratch,
                           struct player **result)
{
    struct player *player = *result = NEW(struct player, replay->known, scratch, replay->source,
                                          .commit = replay->commit, .highest = replay->commit);
    if (!player->commit)
        TRY(records_highest(player->source.store, &player->highest));
    TRY(load_start(player, replay->from_checkpoint));
    if (player->commit && player->commit < player->head.number)
        return error_new(ERROR_NOT_FOUND, "history up to commit %" PRId64 " has been pruned",
                         player->head.number);
    if (player->source.store)
        player->reader = log_reader_new(player->source, player->highest);
    return NULL;
}

void player_free(struct player *player)
{
    g_clear_pointer(&player->reader, log_reader_free);
    g_free(player);
}

/* Each record names the one before it, so the last vouches for all that came from the store. */
static struct error *check_against_known(const struct player *player)
{
    struct record_head head;
    journal_enter(player->known);
    record_head_get(player->known, player->head.number, &head);
    TRY(journal_leave(player->known, NULL));
    return g_str_equal(head.hash.hex, player->head.hash.hex)
               ? NULL
               : error_new(
                     ERROR_DAMAGED,
                     "commit %" PRId64
                     " on the store is not the one that the journal knows: run stagefs verify",
                     player->head.number);
}

static struct error *finish(const struct player *player)
{
    struct store *store = player->source.store;
    if (player->known && player->head.number == player->commit)
        return check_against_known(player);
    if (!player->head.number)
        TRY(sidecars_refuse_lost_end(store, player->highest));
    /* The very last commit may still be running. */
    if (player->head.number < player->highest - !player->commit) {
        g_autofree char *key = records_key(player->head.number + 1);
        return records_blame(store, key,
                             error_new(ERROR_DAMAGED, "it or its note is missing or incomplete"));
    }
    if (!player->head.number)
        return error_new(ERROR_NOT_FOUND, "%s has no stagefs history", store->name);
    return player->commit ? NULL : snapshot_flags_obey(store, player->scratch, false);
}

struct error *player_next(struct player *player, bool *more)
{
    *more = !player->commit || player->head.number < player->commit;
    if (*more)
        TRY(replay_next(player, more));
    return *more ? NULL : finish(player);
}
