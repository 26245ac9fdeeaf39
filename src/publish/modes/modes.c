#include "publish/modes/modes.h"

#include "base/scope.h"
#include "journal/backlog.h"
#include "publish/checks.h"
#include "publish/modes/open_root.h"
#include "publish/modes/unclosed.h"
#include "publish/steps/lasting.h"
#include "remote/retry.h"

/* The closing or the opening of all that a record has changed. */
struct round {
    const struct publish_parts *parts;
    struct policy *policy;
    GHashTable *debtors;  /* inodes that earlier rounds have left without their modes */
    GHashTable *finished; /* in the opening: paths that have got their modes with their names */
    GHashTable *parked;   /* and paths that hold what is parked, with all above them */
    GPtrArray *items;     /* struct record_node */
    unsigned unclosed;    /* how many inodes the store had refused to close before the opening */
};

/* The closing or opening of one inode. */
struct change {
    const struct round *round;
    const struct record_node *item;
    bool opening, waits;
    struct place *place;
};

/* Only the second look counts: the store's disk may have been away for the first. */
static struct error *look_at(const struct publish_parts *parts, const char *path,
                             struct store_item *found)
{
    TRY(store_look(parts->store, path, found));
    if (found->type != STORE_NOTHING)
        return NULL;
    return remote_confirm_for_step(parts->remote, false) ?: store_look(parts->store, path, found);
}

/* The mount never shows the root's own mode, so a public one, as from cp -a, is no wish to shut out
 * those who may write there. */
static struct error *change_root(const struct change *change, struct access *access,
                                 struct store_item *found)
{
    struct store *store = change->round->parts->store;
    struct journal *journal = change->round->parts->journal;
    unsigned bits;
    bool is_public = access_is_public(access, STORE_DIRECTORY);
    TRY(open_root_note_bits(journal, found->mode & 077, 0, &bits));
    if (is_public)
        *access = (struct access){found->mode | bits, ACCESS_ANY_ID, ACCESS_ANY_ID, .acl_of = ""};
    else
        TRY(access_restrict(store, "", access, found));
    if (!change->opening || !found->has_mode)
        return NULL;
    access->mode &= found->mode | bits;
    access->gid = access->gid < 0 || access->gid == found->gid ? access->gid : ACCESS_NO_GROUP;
    TRY(access_apply(store, "", access, found));
    return open_root_note_bits(journal, 0, found->mode, &bits);
}

/* Its owner on the mount may have moved it there on the store, to have it opened or given away. */
static bool may_be_anothers(const struct change *change, const struct store_item *found)
{
    const struct node *node = &change->item->node;
    return found->may_be_planted && node->uid != 0 && found->uid != node->uid &&
           policy_change(change->round->policy, node->ino) != GIVEN_BY_ROOT;
}

/* What somebody else has written is closed too, since the mount will show it with this mode. But it
 * is never opened, and stays as it is if it is about to become a conflict copy. */
static struct error *try_change(const void *context)
{
    const struct change *change = context;
    const struct publish_parts *parts = change->round->parts;
    struct policy *policy = change->round->policy;
    struct place *place = change->place;
    struct store_item found;
    struct access access;
    enum store_type type = place->kind == PLACE_DIRECTORY ? STORE_DIRECTORY : STORE_FILE;
    TRY(policy_wanted(policy, place->ino, place->path, &access));
    if (!change->opening && is_left_to_server(parts->store, &access, type))
        return NULL;
    TRY(look_at(parts, place->path, &found));
    if (found.type != type)
        return NULL;
    TRY(place_recognise(parts, place, place->path, &found));
    bool ours = place_matches(place, &found);
    if (!ours && place->version != change->item->node.version)
        return NULL;
    if (!*place->path) /* open_root.c makes up for a refusal */
        return policy_judge(policy, &access, &found,
                            error_ignore(change_root(change, &access, &found), ERROR_PERMANENT));
    bool opens = change->opening && ours && !may_be_anothers(change, &found);
    if (opens)
        TRY(policy_narrow(policy, place->path, &access));
    struct error *error = access_restrict(parts->store, place->path, &access, &found);
    if (!error && opens)
        error = access_apply(parts->store, place->path, &access, &found);
    return policy_judge(policy, &access, &found, error);
}

/* All else would wait for the root anyway. */
static struct error *change_place(const struct change *change)
{
    const struct publish_parts *parts = change->round->parts;
    struct retry retry = {parts->remote, .kind = RETRY_UNDER_LEASE};
    while (retry_next(&retry)) {
        retry.error = try_change(change);
        if (retry.attempts == 1 && *change->place->path &&
            lasting_fails_alone(parts, &retry.error, try_change, change))
            retry.error = lasting_refusal(parts, retry.error);
    }
    return retry.error;
}

/* Takes the error. */
static struct error *note_debt(const struct change *change, struct error *refusal)
{
    struct journal *journal = change->round->parts->journal;
    int64_t ino = change->item->node.ino;
    if (!refusal && !change->waits && !g_hash_table_contains(change->round->debtors, KEY(ino)))
        return NULL;
    journal_enter(journal);
    mode_debt_set(journal, ino,
                  refusal           ? MODE_REFUSED
                  : change->opening ? MODE_SETTLED
                                    : MODE_WAITS);
    if (refusal && (change->opening || change->waits))
        parked_add(journal, &(struct parked){ino, change->place->path, refusal->message,
                                             error_errno(refusal), .held = false});
    error_free(refusal);
    return journal_leave(journal, NULL);
}

static struct error *change_inode(void *context, size_t index)
{
    const struct round *round = context;
    const struct publish_parts *parts = round->parts;
    bool opening = round->finished != NULL;
    struct change change = {round, .item = round->items->pdata[index]};
    journal_enter(parts->journal);
    g_autoptr(GPtrArray) places = places_of_inode(parts->journal, change.item->node.ino);
    TRY(journal_leave(parts->journal, NULL));
    FOR_EACH(struct place, place, places)
        change.waits |= opening && g_hash_table_contains(round->parked, place->path);
    change.opening = opening && !change.waits;
    FOR_EACH(struct place, place, places) {
        if (change.item->gone || path_is_hidden(place->path) ||
            (opening && g_hash_table_contains(round->finished, place->path)))
            continue;
        change.place = place;
        struct error *error = change_place(&change);
        if (error)
            return error_is(error, ERROR_RETRYABLE) ? error : note_debt(&change, error);
    }
    return note_debt(&change, NULL);
}

static struct error *run_round(struct round *round, const struct record *record)
{
    g_autoptr(GPtrArray) items = round->items = g_ptr_array_new();
    FOR_EACH(struct record_node, item, record->nodes)
        if (policy_change(round->policy, item->node.ino))
            g_ptr_array_add(items, item);
    return pool_for(round->parts->remote->workers, items->len, change_inode, round);
}

/* A debt counts as a change of the record's own. */
static struct error *load_debts(const struct round *round)
{
    journal_enter_briefly(round->parts->journal);
    g_autoptr(GArray) debts = mode_debts(round->parts->journal, MODE_WAITS);
    TRY(journal_leave(round->parts->journal, NULL));
    for (unsigned i = 0; i < debts->len; i++) {
        g_hash_table_add(round->debtors, KEY(g_array_index(debts, int64_t, i)));
        policy_note_change(round->policy, g_array_index(debts, int64_t, i), CHANGED_MODE);
    }
    return NULL;
}

/* Once gathering is over this has been done, and the old paths may hold other things. */
struct error *modes_close(const struct publish_parts *parts, const struct record *record,
                          struct policy *policy)
{
    g_autoptr(GHashTable) debtors = g_hash_table_new(NULL, NULL);
    struct round round = {parts, policy, .debtors = debtors};
    if (!store_has(parts->store, STORE_SETS_MODES))
        return NULL;
    TRY(load_debts(&round));
    if (record->head.state < RECORD_GATHERED && policy_has_changes(policy))
        TRY(run_round(&round, record) ?: store_flush(parts->store));
    return open_root_cover(parts, policy);
}

static void add_paths(struct journal *journal, const GArray *inodes, bool only_above,
                      GHashTable *paths)
{
    for (unsigned i = 0; i < inodes->len; i++) {
        g_autoptr(GPtrArray) places = places_of_inode(journal, g_array_index(inodes, int64_t, i));
        FOR_EACH(struct place, place, places) {
            if (path_is_hidden(place->path))
                continue;
            if (only_above)
                path_pop(place->path);
            while (g_hash_table_add(paths, g_strdup(place->path)))
                path_pop(place->path);
        }
    }
}

/* What the store has refused to close is parked only once the opening has tried it again. */
static struct error *find_parked_paths(struct round *round)
{
    struct journal *journal = round->parts->journal;
    journal_enter(journal);
    g_autoptr(GArray) parked = parked_inodes(journal, false);
    g_autoptr(GArray) unclosed = mode_debts(journal, MODE_REFUSED);
    add_paths(journal, parked, false, round->parked);
    add_paths(journal, unclosed, true, round->parked);
    round->unclosed = unclosed->len;
    return journal_leave(journal, NULL);
}

/* It costs no request unless something was owed or is. */
static struct error *tell_debts(const struct round *round)
{
    journal_enter_briefly(round->parts->journal);
    g_autoptr(GArray) refused = mode_debts(round->parts->journal, MODE_REFUSED);
    if (refused->len < round->unclosed) { /* an opening may have waited for it */
        commit_request(round->parts->journal);
        round->parts->progress->followups |= FOLLOWUP_COMMIT;
    }
    TRY(journal_leave(round->parts->journal, NULL));
    return refused->len + g_hash_table_size(round->debtors) > 0 ? unclosed_tell(round->parts)
                                                                : NULL;
}

struct error *modes_open(const struct publish_parts *parts, const struct record *record,
                         struct policy *policy, struct step_modes *steps, bool fresh)
{
    g_autoptr(GHashTable) finished = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) parked = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) debtors = g_hash_table_new(NULL, NULL);
    struct round round = {parts, policy, debtors, finished, .parked = parked};
    if (!store_has(parts->store, STORE_SETS_MODES))
        return NULL;
    FOR_EACH(struct step, step, record->steps)
        if (step->outcome == STEP_DONE && step_modes_review(steps, step, fresh))
            g_hash_table_add(finished, step->to);
    if (policy_has_changes(policy)) {
        TRY(find_parked_paths(&round));
        /* What was deleted from a directory must not come back in it once it is open. */
        TRY(store_flush(parts->store));
        TRY(load_debts(&round) ?: run_round(&round, record) ?: tell_debts(&round));
    }
    return open_root_uncover(parts, policy);
}
