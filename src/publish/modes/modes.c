#include "publish/modes/modes.h"

#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/modes.h"
#include "publish/checks.h"
#include "remote/retry.h"

/* The bits that were taken from the store's root, which are all that it can get back. */
#define ROOT_BITS "root_bits"

struct modes {
    struct remote *remote;
    struct journal *journal;
    struct store *store;
    struct content *content;
    const struct record *record;
    struct policy *policy;
    struct open_root *root;
    struct step_modes *steps;
    GHashTable *debtors; /* inodes that earlier commits have left without their modes */
};

struct modes *modes_new(struct remote *remote, struct content *content, const struct record *record)
{
    struct modes *modes =
        NEW(struct modes, remote, remote_journal(remote), remote_store(remote), content, record,
            policy_new(remote, record), .debtors = g_hash_table_new(NULL, NULL));
    modes->root = open_root_new(remote, modes->policy);
    modes->steps = step_modes_new(remote, content, record, modes->policy, modes->root);
    return modes;
}

void modes_free(struct modes *modes)
{
    step_modes_free(modes->steps);
    g_free(modes->root);
    policy_free(modes->policy);
    g_hash_table_unref(modes->debtors);
    g_free(modes);
}

struct step_modes *modes_for_steps(const struct modes *modes)
{
    return modes->steps;
}

/* The closing or opening of one inode. */
struct change {
    struct modes *modes;
    const struct record_node *item;
    bool opening, waits;
    struct place *place;
};

/* Only the second look counts: the store's disk may have been away for the first. */
static struct error *look_at(const struct change *change, struct store_item *found)
{
    const struct modes *modes = change->modes;
    TRY(store_look(modes->store, change->place->path, found));
    if (found->type != STORE_NOTHING)
        return NULL;
    TRY(remote_confirm_for_step(modes->remote, false));
    return store_look(modes->store, change->place->path, found);
}

static struct error *remember_root_bits(struct journal *journal, unsigned taken, unsigned given,
                                        unsigned *bits)
{
    journal_enter(journal);
    *bits = ((unsigned)setting_number(journal, ROOT_BITS) | taken) & ~given;
    setting_set_number(journal, ROOT_BITS, *bits);
    return journal_leave(journal, NULL);
}

/* The mount never shows the root's own mode, so a public one, as from cp -a, is no wish to shut out
 * those who may write there. */
static struct error *change_root(const struct change *change, struct access *access,
                                 struct store_item *found)
{
    struct store *store = change->modes->store;
    struct journal *journal = change->modes->journal;
    unsigned bits;
    bool is_public = access_is_public(access, STORE_DIRECTORY);
    TRY(remember_root_bits(journal, found->mode & 077, 0, &bits));
    if (is_public)
        *access = (struct access){found->mode | bits, ACCESS_ANY_ID, ACCESS_ANY_ID, .acl_of = ""};
    else
        TRY(access_restrict(store, "", access, found));
    if (!change->opening || !found->has_mode)
        return NULL;
    access->mode &= found->mode | bits;
    access->gid = access->gid < 0 || access->gid == found->gid ? access->gid : ACCESS_NO_GROUP;
    TRY(access_apply(store, "", access, found));
    return remember_root_bits(journal, 0, found->mode, &bits);
}

/* Its owner on the mount may have moved it there on the store, to have it opened or given away. */
static bool may_be_anothers(const struct change *change, const struct store_item *found)
{
    const struct node *node = &change->item->node;
    return found->may_be_planted && node->uid != 0 && found->uid != node->uid &&
           policy_change(change->modes->policy, node->ino) != GIVEN_BY_ROOT;
}

/* What somebody else has written is closed too, since the mount will show it with this mode. But it
 * is never opened, and stays as it is if it is about to become a conflict copy. */
static struct error *change_place(void *context, G_GNUC_UNUSED unsigned number)
{
    const struct change *change = context;
    const struct modes *modes = change->modes;
    struct place *place = change->place;
    struct store_item found;
    struct access access;
    enum store_type type = place->kind == PLACE_DIRECTORY ? STORE_DIRECTORY : STORE_FILE;
    TRY(policy_wanted(modes->policy, place->ino, place->path, &access));
    if (!change->opening && is_left_to_server(modes->store, &access, type))
        return NULL;
    TRY(look_at(change, &found));
    if (found.type != type)
        return NULL;
    TRY(place_recognise(modes->content, modes->store, place, place->path, &found));
    bool ours = place_matches(place, &found);
    if (!ours && place->version != change->item->node.version)
        return NULL;
    if (!*place->path) /* open_root.c makes up for a refusal */
        return policy_judge(modes->policy, &access, &found,
                            error_ignore(change_root(change, &access, &found), ERROR_PERMANENT));
    bool opens = change->opening && ours && !may_be_anothers(change, &found);
    if (opens)
        TRY(open_root_narrow(modes->root, place->path, &access));
    struct error *error = access_restrict(modes->store, place->path, &access, &found);
    if (!error && opens)
        error = access_apply(modes->store, place->path, &access, &found);
    return policy_judge(modes->policy, &access, &found, error);
}

/* Takes the error. */
static struct error *note_debt(const struct change *change, struct error *refusal)
{
    struct journal *journal = change->modes->journal;
    int64_t ino = change->item->node.ino;
    if (!refusal && !change->waits && !g_hash_table_contains(change->modes->debtors, KEY(ino)))
        return NULL;
    journal_enter(journal);
    mode_debt_set(journal, ino,
                  refusal           ? MODE_REFUSED
                  : change->opening ? MODE_SETTLED
                                    : MODE_WAITS);
    if (refusal && (change->opening || change->waits))
        parked_add(journal, &(struct parked){ino, change->place->path, refusal->message,
                                             error_errno(refusal), false});
    error_free(refusal);
    return journal_leave(journal, NULL);
}

struct round {
    struct modes *modes;
    GPtrArray *items; /* struct record_node */
    bool opening;
    GHashTable *finished; /* paths that have got their modes with their names */
    GHashTable *parked;   /* paths that hold what is parked, and all above them */
};

static struct error *change_inode(void *context, size_t index)
{
    const struct round *round = context;
    const struct modes *modes = round->modes;
    struct change change = {.modes = round->modes, .item = round->items->pdata[index]};
    journal_enter(modes->journal);
    g_autoptr(GPtrArray) places = places_of_inode(modes->journal, change.item->node.ino);
    TRY(journal_leave(modes->journal, NULL));
    FOR_EACH(struct place, place, places)
        change.waits |= round->opening && g_hash_table_contains(round->parked, place->path);
    change.opening = round->opening && !change.waits;
    FOR_EACH(struct place, place, places) {
        if (change.item->gone || path_is_hidden(place->path) ||
            (round->opening && g_hash_table_contains(round->finished, place->path)))
            continue;
        change.place = place;
        struct error *error = retry_under_lease(modes->remote, change_place, &change);
        if (error)
            return error_is(error, ERROR_RETRYABLE) ? error : note_debt(&change, error);
    }
    return note_debt(&change, NULL);
}

static struct error *run_round(struct round *round)
{
    g_autoptr(GPtrArray) items = round->items = g_ptr_array_new();
    FOR_EACH(struct record_node, item, round->modes->record->nodes)
        if (policy_change(round->modes->policy, item->node.ino))
            g_ptr_array_add(items, item);
    return pool_for(remote_workers(round->modes->remote), items->len, change_inode, round);
}

static struct error *load_debts(struct modes *modes)
{
    journal_enter(modes->journal);
    g_autoptr(GArray) debts = mode_debts(modes->journal, MODE_WAITS);
    TRY(journal_leave(modes->journal, NULL));
    for (unsigned i = 0; i < debts->len; i++) {
        g_hash_table_add(modes->debtors, KEY(g_array_index(debts, int64_t, i)));
        policy_note_change(modes->policy, g_array_index(debts, int64_t, i), CHANGED_MODE);
    }
    return NULL;
}

/* Once gathering is over this has been done, and the old paths may hold other things. */
struct error *modes_close(struct modes *modes)
{
    if (!store_has(modes->store, STORE_SETS_MODES))
        return NULL;
    TRY(load_debts(modes));
    if (modes->record->head.state < RECORD_GATHERED && policy_has_changes(modes->policy)) {
        TRY(run_round(&(struct round){.modes = modes}));
        TRY(store_flush(modes->store));
        TRY(load_debts(modes));
    }
    return step_modes_load(modes->steps) ?: open_root_cover(modes->root);
}

static struct error *find_parked_paths(struct journal *journal, GHashTable *paths)
{
    journal_enter(journal);
    g_autoptr(GArray) inodes = parked_inodes(journal, false);
    for (unsigned i = 0; i < inodes->len; i++) {
        g_autoptr(GPtrArray) places = places_of_inode(journal, g_array_index(inodes, int64_t, i));
        FOR_EACH(struct place, place, places)
            if (!path_is_hidden(place->path))
                while (g_hash_table_add(paths, g_strdup(place->path)))
                    path_pop(place->path);
    }
    return journal_leave(journal, NULL);
}

struct error *modes_open(struct modes *modes, bool fresh)
{
    g_autoptr(GHashTable) finished = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) parked = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if (!store_has(modes->store, STORE_SETS_MODES))
        return NULL;
    FOR_EACH(struct step, step, modes->record->steps)
        if (step->outcome == STEP_DONE && step_modes_review(modes->steps, step, fresh))
            g_hash_table_add(finished, step->to);
    if (policy_has_changes(modes->policy)) {
        TRY(find_parked_paths(modes->journal, parked));
        /* What was deleted from a directory must not come back in it once it is open. */
        TRY(store_flush(modes->store));
        TRY(run_round(&(struct round){modes, NULL, true, finished, parked}));
    }
    return open_root_uncover(modes->root);
}
