#include "ops/replay.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/text.h"
#include "journal/queries.h"
#include "journal/snapshots.h"
#include "journal/timeline.h"
#include "remote/checkpoint_files.h"
#include "remote/records.h"
#include "remote/sidecars.h"

struct player {
    struct journal *known, *scratch;
    struct log_source source;
    const struct task_observer *observer;
    struct log_reader *reader; /* NULL without a store */
    struct record_head head;
};

static struct error *needs_store(int64_t number)
{
    return error_new(ERROR_NOT_FOUND,
                     "this state directory has no copy of commit %" PRId64
                     ", since it began with a checkpoint or was pruned: name the store instead",
                     number);
}

/* Gives NULL unless the known journal has the record, and that is done. */
static struct error *read_known(struct journal *known, int64_t number, struct record **record)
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
    return journal_leave(known, NULL);
}

static struct error *read_next(const struct player *player, struct log_entry *entry)
{
    int64_t number = player->head.number + 1;
    if (player->known)
        TRY(read_known(player->known, number, &entry->record));
    if (entry->record)
        return error_wrap(record_check_link(entry->record, &player->head),
                          "commit %" PRId64 " in the journal", number);
    if (!player->reader)
        return needs_store(number);
    TRY(log_reader_take(player->reader, number, entry));
    g_autofree char *key = records_key(number);
    return entry->record ? records_blame(player->source.store, key,
                                         record_check_link(entry->record, &player->head))
                         : NULL;
}

/* Sets *more unless the log ends here. */
static struct error *replay_next(struct player *player, bool *more)
{
    struct journal *journal = player->scratch;
    AUTO_LOG_ENTRY entry = {0};
    TRY(observer_check(player->observer));
    TRY(read_next(player, &entry));
    const struct record *record = entry.record;
    *more = record && record->head.state == RECORD_DONE;
    if (!*more)
        return NULL;
    player->head = record->head;
    journal_enter(journal);
    record_apply(journal, record, false);
    /* So that a second replay, to an earlier commit, need not download it again. */
    record_text_put(journal, record->head.number, player->known ? NULL : entry.packed);
    for (size_t seq = 0; seq < record->steps->len; seq++)
        if (((struct step *)record->steps->pdata[seq])->outcome != STEP_PENDING)
            step_conclude(journal, record->head.number, seq, record->steps->pdata[seq]);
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
                                : needs_store(base.commit);
}

static struct error *start(struct player *player, bool from_checkpoint)
{
    TRY(from_checkpoint ? checkpoint_load_newest(player->source, player->scratch, INT64_MAX)
                        : load_base(player));
    journal_enter(player->scratch);
    record_head_get(player->scratch, 0, &player->head);
    return journal_leave(player->scratch, NULL);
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

static struct error *play(struct player *player, int64_t commit, bool from_checkpoint)
{
    int64_t highest = commit;
    if (!commit)
        TRY(records_highest(player->source.store, &highest));
    TRY(start(player, from_checkpoint));
    if (commit && commit < player->head.number)
        return error_new(ERROR_NOT_FOUND, "history up to commit %" PRId64 " has been pruned",
                         player->head.number);
    if (player->source.store)
        player->reader = log_reader_new(player->source, highest);
    for (bool more = true; more && (!commit || player->head.number < commit);)
        TRY(replay_next(player, &more));
    if (player->known && player->head.number == commit)
        return check_against_known(player);
    if (!player->head.number)
        TRY(sidecars_refuse_lost_end(player->source.store, highest));
    /* The very last commit may still be running. */
    if (player->head.number >= highest - !commit)
        return player->head.number ? NULL
                                   : error_new(ERROR_NOT_FOUND, "%s has no stagefs history",
                                               player->source.store->name);
    g_autofree char *key = records_key(player->head.number + 1);
    return records_blame(player->source.store, key,
                         error_new(ERROR_DAMAGED, "it or its note is missing or incomplete"));
}

static struct error *play_in_scratch(struct player player, int64_t commit, bool from_checkpoint,
                                     struct past *past)
{
    *past = (struct past){.directory = g_dir_make_tmp("stagefs-XXXXXX", NULL)};
    if (!past->directory)
        return error_new(ERROR_PERMANENT, "cannot make a scratch directory in %s: set TMPDIR",
                         g_get_tmp_dir());
    struct error *error =
        journal_open(past->directory, &player.scratch) ?: play(&player, commit, from_checkpoint);
    g_clear_pointer(&player.reader, log_reader_free);
    journal_close(player.scratch);
    /* A writer's connection would sort a whole tree in memory. */
    error = error ? error : journal_open_to_read(past->directory, &past->journal);
    if (error)
        past_close(past);
    return error;
}

struct error *past_open_from(struct journal *known, struct log_source source, int64_t commit,
                             const struct task_observer *observer, struct past *past)
{
    return play_in_scratch((struct player){known, .source = source, .observer = observer}, commit,
                           false, past);
}

struct error *past_open(struct journal *known, struct store *store, int64_t commit,
                        const struct task_observer *observer, struct past *past)
{
    return past_open_from(known, (struct log_source){.store = store}, commit, observer, past);
}

void past_close(struct past *past)
{
    journal_close(past->journal);
    g_autoptr(GDir) files = past->directory ? g_dir_open(past->directory, 0, NULL) : NULL;
    for (const char *name; files && (name = g_dir_read_name(files));) {
        g_autofree char *path = g_build_filename(past->directory, name, NULL);
        unlink(path);
    }
    if (past->directory)
        rmdir(past->directory);
    g_free(past->directory);
    *past = (struct past){0};
}

static struct error *resolve_time(struct journal *journal, const char *text, int64_t *commit)
{
    int64_t time, span;
    TRY(error_wrap(text_parse_time(text, &time, &span),
                   "\"%.64s\" is no snapshot, commit number or time", text));
    struct position position = timeline_position(journal, time);
    int64_t latest = commit_up_to(journal, position.perhaps);
    *commit = commit_up_to(journal, position.surely);
    if (*commit == latest)
        return NULL;
    return error_new(
        ERROR_INVALID,
        "a writer's clock was wrong around \"%.64s\", so that may mean any commit from "
        "%" PRId64 " to %" PRId64 ": choose one with stagefs show, and give its number",
        text, MAX(*commit, 1), latest);
}

static struct error *resolve(struct journal *journal, const char *text, int64_t *commit)
{
    struct record_head head;
    int64_t event = snapshot_event(journal, text);
    if (event)
        *commit = commit_of_event(journal, event);
    else if (g_ascii_strcasecmp(text, "now") == 0)
        *commit = commit_up_to(journal, INT64_MAX);
    else if (!g_ascii_string_to_signed(text, 10, 1, INT64_MAX, commit, NULL))
        TRY(resolve_time(journal, text, commit));
    return *commit && record_head_get(journal, *commit, &head) && head.state == RECORD_DONE
               ? NULL
               : error_new(ERROR_NOT_FOUND, "there is no finished commit for \"%.64s\"", text);
}

struct error *moment_resolve(struct journal *journal, const char *text, int64_t *commit)
{
    journal_enter(journal);
    return journal_leave(journal, resolve(journal, text, commit));
}

struct error *moment_resolve_on_store(struct store *store, struct stash *stash, const char *text,
                                      int64_t *commit)
{
    AUTO_PAST past = {0};
    TRY(play_in_scratch((struct player){.source = {store, stash, true}}, 0, true, &past));
    return moment_resolve(past.journal, text, commit);
}
