/* Closes and opens what stays on the store while its mode, owner or ACL changes. */
#include "journal/modes.h"
#include "base/acl.h"
#include "publish/fencing.h"
#include "publish/modes_internal.h"

/* The bits that were taken from the store's root, which are all that it can get back. */
#define ROOT_BITS "root_bits"

static enum access_change noted_change(const struct modes *modes, int64_t ino)
{
    return GPOINTER_TO_SIZE(g_hash_table_lookup(modes->changes, KEY(ino)));
}

static void note_change(struct modes *modes, int64_t ino, enum access_change change)
{
    if (ino && change > noted_change(modes, ino))
        g_hash_table_insert(modes->changes, KEY(ino), KEY(change));
}

/* A transaction's events do not say what exactly has changed. */
static enum access_change change_of(const struct event *event)
{
    if (g_str_equal(event->op, "chown"))
        return event->has_actor && event->actor.uid == 0 ? GIVEN_BY_ROOT : CHANGED_OWNER;
    if (g_str_equal(event->op, "chmod"))
        return event->detail ? CHANGED_MODE : CHANGED_OWNER;
    bool of_xattr = g_str_equal(event->op, "setxattr") || g_str_equal(event->op, "removexattr");
    return of_xattr && (!event->detail || g_str_equal(event->detail, XATTR_ACL_ACCESS))
               ? CHANGED_MODE
               : CHANGED_NOTHING;
}

struct modes *modes_new(const struct run *run, bool fresh)
{
    struct modes *modes = g_new(struct modes, 1);
    *modes = (struct modes){.run = run,
                            .fresh = fresh,
                            .nodes = g_hash_table_new(NULL, NULL),
                            .changes = g_hash_table_new(NULL, NULL),
                            .gathered = g_hash_table_new(g_str_hash, g_str_equal),
                            .held = g_hash_table_new(NULL, NULL),
                            .debtors = g_hash_table_new(NULL, NULL),
                            .lock = PTHREAD_MUTEX_INITIALIZER};
    FOR_EACH(struct record_node, item, run->record->nodes)
        g_hash_table_insert(modes->nodes, KEY(item->node.ino), item);
    FOR_EACH(struct event, event, run->record->events)
        note_change(modes, event->ino, change_of(event));
    FOR_EACH(struct step, step, run->record->steps)
        if (step->phase == PHASE_GATHER && step->to)
            g_hash_table_add(modes->gathered, step->to);
    return modes;
}

void modes_free(struct modes *modes)
{
    GHashTable *tables[] = {modes->nodes, modes->changes, modes->gathered, modes->held,
                            modes->debtors};
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++)
        g_hash_table_unref(tables[i]);
    g_clear_pointer(&modes->refused, g_array_unref);
    g_free(modes);
}

bool modes_apply_here(const struct modes *modes)
{
    return store_has(modes->run->store, STORE_SETS_MODES);
}

static GBytes *acl_in(const struct record_node *item)
{
    FOR_EACH(struct xattr, xattr, item->xattrs)
        if (g_str_equal(xattr->name, XATTR_ACL_ACCESS))
            return g_bytes_ref(xattr->value);
    return NULL;
}

/* What nobody knows any more is private. */
struct error *modes_wanted(const struct modes *modes, int64_t ino, const char *path,
                           struct access *access)
{
    struct journal *journal = modes->run->publisher->journal;
    const struct record_node *item = g_hash_table_lookup(modes->nodes, KEY(ino));
    struct node node = {.uid = getuid(), .gid = getgid()}, known;
    g_autoptr(GBytes) acl = NULL;
    if (item && !item->gone) {
        node = item->node;
        acl = acl_in(item);
    } else {
        journal_enter(journal);
        node = node_get(journal, ino, &known) ? known : node;
        acl = xattr_get(journal, ino, XATTR_ACL_ACCESS);
        TRY(journal_leave(journal, NULL));
    }
    bool chowned = noted_change(modes, ino) >= CHANGED_OWNER;
    bool found = ino >= FIRST_FOUND_ID && !chowned;
    *access = ino == ROOT_INO ? wanted_root_access(modes->run->store, &node, acl)
                              : wanted_access(modes->run->store, &node, acl, found ? path : NULL);
    /* What is public stays with the group that a setgid directory on the store has given it. */
    if (!chowned && access->gid == getgid() &&
        access_is_public(access, S_ISDIR(node.mode) ? STORE_DIRECTORY : STORE_FILE))
        access->gid = ACCESS_ANY_ID;
    return NULL;
}

/* Should the store take modes again one day, a pass makes up for what is skipped now. */
static struct error *find_support(struct modes *modes, bool *unsupported)
{
    struct journal *journal = modes->run->publisher->journal;
    LOCKED(&modes->lock);
    bool works = true;
    AUTO_ERROR *unknown = modes->tried ? NULL : access_try(modes->run->store, &works);
    if (error_is(unknown, ERROR_RETRYABLE))
        return g_steal_pointer(&unknown);
    modes->tried = true;
    *unsupported = modes->unsupported |= !unknown && !works;
    if (unknown || works)
        return NULL;
    journal_enter(journal);
    if (mode_pass_position(journal) != MODE_PASS_BLOCKED)
        log_say(LOG_WARNING, "%s takes no modes, so its own permissions decide who can read there",
                modes->run->store->name);
    mode_pass_move(journal, MODE_PASS_BLOCKED);
    return journal_leave(journal, NULL);
}

struct error *modes_judge(struct modes *modes, const struct access *access,
                          const struct store_item *item, struct error *outcome)
{
    AUTO_ERROR *refusal = error_ignore(outcome, ERROR_ABSENT);
    if (!refusal || error_is(refusal, ERROR_RETRYABLE))
        return g_steal_pointer(&refusal);
    bool unsupported = !store_has(modes->run->store, STORE_MIRRORS_MODES);
    if (!unsupported)
        TRY(find_support(modes, &unsupported));
    if (!unsupported && access_is_exceeded(access, item))
        return error_reword(
            error_reclassify(error_copy(refusal), ERROR_PERMANENT),
            "%s. It would stay readable there: close it on the store, or give it to "
            "the user that stagefs is there",
            refusal->message);
    log_error(unsupported ? LOG_INFO : LOG_WARNING, g_steal_pointer(&refusal));
    return NULL;
}

/* One inode's turn. */
struct change {
    struct modes *modes;
    const struct record_node *item;
    bool opening, waits;
    struct place *place;
};

/* Only the second look counts: the store's disk may have been away for the first. */
static struct error *look_at(const struct change *change, struct store_item *found)
{
    const struct run *run = change->modes->run;
    TRY(store_look(run->store, change->place->path, found));
    if (found->type != STORE_NOTHING)
        return NULL;
    TRY(confirm_still_there(run->publisher, false));
    return store_look(run->store, change->place->path, found);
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
    struct store *store = change->modes->run->store;
    struct journal *journal = change->modes->run->publisher->journal;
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
           noted_change(change->modes, node->ino) != GIVEN_BY_ROOT;
}

/* What somebody else has written is closed too, since the mount will show it with this mode. But it
 * is never opened, and stays as it is if it is about to become a conflict copy. */
static struct error *change_place(void *context, G_GNUC_UNUSED unsigned number)
{
    const struct change *change = context;
    const struct run *run = change->modes->run;
    struct place *place = change->place;
    struct store_item found;
    struct access access;
    enum store_type type = place->kind == PLACE_DIRECTORY ? STORE_DIRECTORY : STORE_FILE;
    TRY(modes_wanted(change->modes, place->ino, place->path, &access));
    if (!change->opening && is_left_to_server(run->store, &access, type))
        return NULL;
    TRY(look_at(change, &found));
    if (found.type != type)
        return NULL;
    TRY(step_recognise(&(struct attempt){.run = run}, place, place->path, &found));
    bool ours = place_matches(place, &found);
    if (!ours && place->version != change->item->node.version)
        return NULL;
    if (!*place->path) /* open_root.c makes up for a refusal */
        return modes_judge(change->modes, &access, &found,
                           error_ignore(change_root(change, &access, &found), ERROR_PERMANENT));
    bool opens = change->opening && ours && !may_be_anothers(change, &found);
    if (opens)
        TRY(open_root_narrow(change->modes, place->path, &access));
    struct error *error = access_restrict(run->store, place->path, &access, &found);
    if (!error && opens)
        error = access_apply(run->store, place->path, &access, &found);
    return modes_judge(change->modes, &access, &found, error);
}

/* Takes the error. */
static struct error *note_debt(const struct change *change, struct error *refusal)
{
    struct journal *journal = change->modes->run->publisher->journal;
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
    struct publisher *publisher = round->modes->run->publisher;
    struct change change = {.modes = round->modes, .item = round->items->pdata[index]};
    journal_enter(publisher->journal);
    g_autoptr(GPtrArray) places = places_of_inode(publisher->journal, change.item->node.ino);
    TRY(journal_leave(publisher->journal, NULL));
    FOR_EACH(struct place, place, places)
        change.waits |= round->opening && g_hash_table_contains(round->parked, place->path);
    change.opening = round->opening && !change.waits;
    FOR_EACH(struct place, place, places) {
        if (change.item->gone || path_within(place->path, STORE_META) ||
            (round->opening && g_hash_table_contains(round->finished, place->path)))
            continue;
        change.place = place;
        struct error *error = with_leased_retries(publisher, change_place, &change);
        if (error)
            return error_is(error, ERROR_RETRYABLE) ? error : note_debt(&change, error);
    }
    return note_debt(&change, NULL);
}

static struct error *run_round(struct round *round)
{
    g_autoptr(GPtrArray) items = round->items = g_ptr_array_new();
    FOR_EACH(struct record_node, item, round->modes->run->record->nodes)
        if (g_hash_table_contains(round->modes->changes, KEY(item->node.ino)))
            g_ptr_array_add(items, item);
    return pool_for(round->modes->run->publisher->workers, items->len, change_inode, round);
}

static struct error *load_backlog(struct modes *modes)
{
    struct journal *journal = modes->run->publisher->journal;
    journal_enter(journal);
    g_autoptr(GArray) debts = mode_debts(journal, MODE_WAITS);
    g_autoptr(GArray) held = parked_inodes(journal, true);
    g_clear_pointer(&modes->refused, g_array_unref);
    modes->refused = mode_debts(journal, MODE_REFUSED);
    modes->passing = mode_pass_is_running(journal);
    for (unsigned i = 0; i < debts->len; i++) {
        g_hash_table_add(modes->debtors, KEY(g_array_index(debts, int64_t, i)));
        note_change(modes, g_array_index(debts, int64_t, i), CHANGED_MODE);
    }
    for (unsigned i = 0; i < held->len; i++)
        g_hash_table_add(modes->held, KEY(g_array_index(held, int64_t, i)));
    return journal_leave(journal, NULL);
}

/* Once gathering is over this has been done, and the old paths may hold other things. */
struct error *modes_close(struct modes *modes)
{
    if (!modes_apply_here(modes))
        return NULL;
    TRY(load_backlog(modes));
    if (modes->run->record->head.state >= RECORD_GATHERED || g_hash_table_size(modes->changes) == 0)
        return open_root_cover(modes);
    TRY(run_round(&(struct round){.modes = modes}));
    TRY(store_flush(modes->run->store));
    TRY(load_backlog(modes));
    return open_root_cover(modes);
}

static struct error *find_parked_paths(struct journal *journal, GHashTable *paths)
{
    journal_enter(journal);
    g_autoptr(GArray) inodes = parked_inodes(journal, false);
    for (unsigned i = 0; i < inodes->len; i++) {
        g_autoptr(GPtrArray) places = places_of_inode(journal, g_array_index(inodes, int64_t, i));
        FOR_EACH(struct place, place, places)
            if (!path_within(place->path, STORE_META))
                while (g_hash_table_add(paths, g_strdup(place->path)))
                    path_pop(place->path);
    }
    return journal_leave(journal, NULL);
}

/* A power cut at the store may have undone the modes of an earlier attempt. */
static void review_step(struct modes *modes, const struct step *step, GHashTable *finished)
{
    bool reveals = modes_step_reveals(modes, step), hands_over = modes_step_hands_over(step);
    bool held = step->op == STEP_MOVE && g_hash_table_contains(modes->held, KEY(step->ino));
    if (step->outcome != STEP_DONE)
        return;
    bool doubtful = reveals && !modes->fresh && step->ino < FIRST_FOUND_ID &&
                    store_has(modes->run->store, STORE_MIRRORS_MODES);
    if (held || doubtful || hands_over)
        note_change(modes, step->ino,
                    hands_over && step->ino < FIRST_FOUND_ID ? CHANGED_OWNER : CHANGED_MODE);
    else if (reveals)
        g_hash_table_add(finished, step->to);
}

struct error *modes_open(struct modes *modes)
{
    g_autoptr(GHashTable) finished = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) parked = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if (!modes_apply_here(modes))
        return NULL;
    FOR_EACH(struct step, step, modes->run->record->steps)
        review_step(modes, step, finished);
    if (g_hash_table_size(modes->changes) == 0)
        return open_root_uncover(modes);
    TRY(find_parked_paths(modes->run->publisher->journal, parked));
    /* What was deleted from a directory must not come back in it once it is open. */
    TRY(store_flush(modes->run->store));
    TRY(run_round(&(struct round){modes, NULL, true, finished, parked}));
    return open_root_uncover(modes);
}
