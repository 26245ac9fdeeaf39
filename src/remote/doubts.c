#include "remote/doubts.h"

#include "base/log.h"
#include "base/scope.h"
#include "journal/flusher.h"
#include "journal/places.h"
#include "remote/spares.h"
#include "store/listing.h"
#include "store/stamp.h"

/* S3 refuses a signature after 15 minutes, and the rest is for the server's own work. */
#define DOUBT_LASTS (3600 * SECOND)
#define CHECK_INTERVAL (5 * SECOND)
#define PAUSE_FOR_EACH_NAME (100 * MILLISECOND)
#define USUAL_CONNECTIONS 32
#define BULK_WEIGHT 4 /* a commit has a quarter as many bulk deletions under way */

struct doubts {
    struct remote *remote;
    struct store *store;
    struct journal *journal;
    atomic_bool any;
    atomic_bool is_blind; /* requests may be under way that the journal does not have */
    atomic_uint repeated; /* the changes that have succeeded meanwhile */
    atomic_uint undone;
    atomic_llong due;

    pthread_mutex_t lock;
    pthread_cond_t released;
    GHashTable *holds; /* by key */
};

/* One thread at a time works on a name. */
struct hold {
    struct doubts *doubts;
    const char *const *keys;
    size_t count;
    bool is_change;
    bool has_saved;
};

/* This thread has a hold, so its calls get the store as it is. */
static _Thread_local bool is_holding;

struct doubts *doubts_new(struct remote *remote, bool any)
{
    return NEW(struct doubts, remote, remote->store, remote->journal, any,
               .is_blind = store_has(remote->store, STORE_OBJECTS), .due = any ? 0 : NEVER,
               .lock = PTHREAD_MUTEX_INITIALIZER, .released = PTHREAD_COND_INITIALIZER,
               .holds = g_hash_table_new(g_str_hash, g_str_equal));
}

void doubts_free(struct doubts *self)
{
    g_hash_table_unref(self->holds);
    g_free(self);
}

static const struct hold *find_rival(const struct hold *hold)
{
    const struct hold *rival = NULL;
    for (size_t i = 0; i < hold->count && !rival; i++)
        rival = g_hash_table_lookup(hold->doubts->holds, hold->keys[i]);
    return rival;
}

/* A look does not wait for a change, and gets false: the back end may be looking on its behalf, and
 * everybody else knows that the name is busy. */
static bool hold_begin(struct hold *hold)
{
    struct doubts *self = hold->doubts;
    LOCKED(&self->lock);
    for (const struct hold *rival; (rival = find_rival(hold));) {
        if (rival->is_change && !hold->is_change)
            return false;
        clock_wait(&self->released, &self->lock, NEVER);
    }
    for (size_t i = 0; i < hold->count; i++)
        g_hash_table_insert(self->holds, (char *)hold->keys[i], hold);
    return is_holding = true;
}

static struct error *hold_end(const struct hold *hold, struct error *error)
{
    struct doubts *self = hold->doubts;
    if (hold->has_saved)
        error = error_first(error, error_reclassify(journal_sync(self->journal), ERROR_RETRYABLE));
    LOCKED(&self->lock);
    for (size_t i = 0; i < hold->count; i++)
        g_hash_table_remove(self->holds, hold->keys[i]);
    pthread_cond_broadcast(&self->released);
    is_holding = false;
    return error;
}

/* A failure may have lost a request: see doubts_end_recovery. */
static struct error *leave_journal(struct doubts *self)
{
    struct error *error = journal_leave(self->journal, NULL);
    if (error) {
        self->repeated = 0;
        self->is_blind = true;
    }
    return error_reclassify(error, ERROR_RETRYABLE);
}

static struct error *load(struct doubts *self, const char *key, struct doubted_name **name)
{
    if (!self->any)
        return NULL;
    journal_enter_briefly(self->journal);
    *name = doubted_get(self->journal, key);
    return leave_journal(self);
}

static bool is_at_risk(const struct doubted_name *name)
{
    FOR_EACH(struct doubted_request, request, name->requests)
        if (request->count > 0 && (request->is_wanted || request->size != name->size ||
                                   g_strcmp0(request->stamp, name->stamp) != 0))
            return true;
    return false;
}

static struct error *save(struct hold *hold, struct doubted_name *name)
{
    struct doubts *self = hold->doubts;
    name->is_at_risk = is_at_risk(name);
    g_autofree char *spent = name->is_at_risk ? NULL : g_steal_pointer(&name->spare);
    journal_enter_briefly(self->journal);
    doubted_put(self->journal, name);
    self->any = hold->has_saved = true;
    self->due = MIN(self->due, clock_steady() + CHECK_INTERVAL);
    TRY(leave_journal(self));
    spare_remove(self->store, spent);
    wakeup_signal(remote_wakeup(self->remote));
    return NULL;
}

static void expect_item(struct doubted_name *name, const struct store_item *item)
{
    bool is_file = item->type == STORE_FILE;
    g_free(name->stamp);
    name->stamp = is_file ? g_strdup(item->stamp.text) : NULL;
    name->size = is_file ? item->size : DOUBT_NOTHING;
}

/* Returns whether there were any. */
static bool drop_old_requests(struct doubted_name *name, int64_t now)
{
    bool any = false;
    FOR_EACH(struct doubted_request, request, name->requests) {
        any |= request->until < now;
        request->count = request->until < now ? 0 : request->count;
    }
    return any;
}

/* Makes what has been found the content that belongs there. */
static struct error *settle(struct hold *hold, struct doubted_name *name,
                            const struct store_item *found)
{
    struct store *store = hold->doubts->store;
    g_autofree char *outdated =
        doubted_name_has(name, found) ? NULL : g_steal_pointer(&name->spare);
    expect_item(name, found);
    FOR_EACH(struct doubted_request, request, name->requests)
        request->is_wanted = false;
    drop_old_requests(name, clock_wall());
    if (found->type == STORE_FILE && !name->spare && is_at_risk(name))
        TRY(spare_make(store, name));
    TRY(save(hold, name));
    spare_remove(store, outdated);
    return NULL;
}

/* Until something overtakes the request, the name is to have what the mirror says, or its result.
 */
static struct error *note_request(struct hold *hold, const char *key, struct doubted_request sent)
{
    struct journal *journal = hold->doubts->journal;
    journal_enter_briefly(journal);
    g_autoptr(doubted_name_t) name = doubted_get(journal, key);
    g_autoptr(place_t) place = place_get(journal, key);
    TRY(leave_journal(hold->doubts));
    bool is_file = place && place->kind == PLACE_FILE;
    name = name
               ?: doubted_name_new(key, is_file ? place->size : DOUBT_NOTHING,
                                   is_file ? place->stamp : NULL);
    struct doubted_request *request = late_request_find_equal(name, &sent);
    if (!request) {
        sent.stamp = g_strdup(sent.stamp);
        g_ptr_array_add(name->requests, request = g_memdup2(&sent, sizeof sent));
    }
    request->count++;
    request->is_wanted = sent.is_wanted;
    request->until = clock_wall() + DOUBT_LASTS;
    return save(hold, name);
}

/* Takes store_changes_sent as it was before the call. "Not now" and "these keys have expired" are
 * answers, and without a connection or the lease nothing is sent. */
static bool may_land_later(const struct error *error, unsigned sent_before)
{
    return error_is(error, ERROR_RETRYABLE) && store_changes_sent != sent_before &&
           !error_is(error, ERROR_BUSY) && !error_is(error, ERROR_DENIED) &&
           !error_is(error, ERROR_LEASE_EXPIRED);
}

/* The request that undoes another can be late itself. A server that writes in place may also have
 * deleted the file for it. */
static struct error *note_failed_undoing(struct hold *hold, const struct doubted_name *name)
{
    struct doubts *self = hold->doubts;
    struct store_range whole = {name->key, stamp_of_text(name->stamp), 0, name->size};
    struct doubted_change undoing = {.range = name->spare ? &whole : NULL};
    journal_enter_briefly(self->journal);
    struct doubted_request sent = late_request_describe(self->journal, &undoing);
    TRY(leave_journal(self) ?: note_request(hold, name->key, sent));
    return name->spare && store_has(self->store, STORE_WRITES_IN_PLACE)
               ? note_request(hold, name->key, (struct doubted_request){.size = DOUBT_NOTHING})
               : NULL;
}

static struct error *undo(struct hold *hold, struct doubted_name *name, struct store_item *found)
{
    struct doubts *self = hold->doubts;
    const struct lease *lease;
    struct store_item restored;
    TRY(remote_renew_lease(self->remote, &lease));
    const struct lease *outer = lease_bind(lease);
    unsigned sent_before = store_changes_sent;
    AUTO_ERROR *error = spare_put_back(self->store, name, found, &restored);
    lease_bind(outer);
    self->undone++;
    if (error_is(error, ERROR_ABSENT)) {
        log_say(LOG_ERR, "a late request has destroyed /%s, and its spare copy is gone", name->key);
        return settle(hold, name, found);
    }
    TRY(may_land_later(error, sent_before) ? note_failed_undoing(hold, name) : NULL);
    if (error_is(error, ERROR_CONFLICT))
        error_reclassify(error, ERROR_RETRYABLE);
    TRY(error_wrap(g_steal_pointer(&error), "undo a late request to /%s", name->key));
    log_say(LOG_NOTICE, "a request to /%s has landed late, and is undone", name->key);
    expect_item(name, &restored);
    *found = restored;
    return save(hold, name);
}

/* After a takeover the name is the successor's, whatever it looks like. What is first seen after
 * the request's hour is far more likely an outside change. */
static struct error *mend(struct hold *hold, struct doubted_name *name, struct store_item *found)
{
    struct doubts *self = hold->doubts;
    struct doubted_request *cause = NULL;
    if (doubted_name_has(name, found))
        return NULL;
    struct error *unconfirmed = remote_confirm_volume(self->remote, false);
    if (unconfirmed)
        return error_ignore(unconfirmed, ERROR_CONFLICT);
    TRY(late_request_find_cause(self->store, name, found, &cause));
    if (!cause)
        return settle(hold, name, found);
    cause->count -= !self->is_blind;
    if (!cause->is_wanted && (name->spare || name->size == DOUBT_NOTHING))
        return clock_wall() <= cause->until
                   ? undo(hold, name, found)
                   : spare_keep(self->store, name) ?: settle(hold, name, found);
    return late_request_learn(self->store, name->key, cause, found) ?: settle(hold, name, found);
}

bool doubts_can_have(const char *key)
{
    return !path_is_hidden(key) && !g_str_has_suffix(key, "/");
}

/* A slow reader may ask after the last doubt has ended. */
bool doubts_may_concern(const struct doubts *self, const char *key)
{
    return doubts_can_have(key) && !is_holding && (self->any || self->undone);
}

static struct error *review(struct doubts *self, const char *key, struct store_item *seen)
{
    g_autoptr(doubted_name_t) name = NULL;
    struct hold hold = {self, &key, .count = 1};
    if (!hold_begin(&hold))
        return NULL;
    struct error *error = load(self, key, &name);
    if (!error && name)
        error = store_look(self->store, key, seen) ?: mend(&hold, name, seen);
    return hold_end(&hold, error);
}

struct error *doubts_review(struct doubts *self, const char *key, struct store_item *seen)
{
    g_autoptr(doubted_name_t) name = NULL;
    TRY(load(self, key, &name));
    return !name || doubted_name_has(name, seen) ? NULL : review(self, key, seen);
}

struct error *doubts_review_unseen(struct doubts *self, const char *key)
{
    g_autoptr(doubted_name_t) name = NULL;
    TRY(load(self, key, &name));
    return name && name->is_at_risk ? review(self, key, &(struct store_item){0}) : NULL;
}

/* A name further down can make a directory come or go. */
static struct error *is_suspect(struct doubts *self, const char *directory,
                                struct store_listing *listing, const struct doubted_name *name,
                                bool *result)
{
    const char *below = name->key + strlen(directory) + (*directory != '\0');
    g_autofree char *entry = g_strndup(below, strcspn(below, "/")),
                    *path = path_join(directory, entry);
    struct store_item listed;
    TRY(store_listing_find(listing, entry, &listed));
    if (g_str_equal(path, name->key)) {
        *result =
            !doubted_name_has(name, &listed) && (name->is_at_risk || listed.type == STORE_FILE);
        return NULL;
    }
    if (!name->is_at_risk)
        return NULL;
    journal_enter_briefly(self->journal);
    g_autoptr(place_t) known = place_get(self->journal, path);
    *result = name->size == DOUBT_NOTHING ? !known && listed.type != STORE_NOTHING
                                          : listed.type == STORE_NOTHING;
    return journal_leave(self->journal, NULL);
}

struct error *doubts_review_listing(struct doubts *self, const char *directory,
                                    struct store_listing *listing)
{
    if (!self->any)
        return NULL;
    journal_enter_briefly(self->journal);
    g_autoptr(GPtrArray) names = doubted_below(self->journal, directory);
    TRY(journal_leave(self->journal, NULL));
    FOR_EACH(struct doubted_name, name, names) {
        bool suspect = false;
        TRY(is_suspect(self, directory, listing, name, &suspect));
        TRY(suspect ? review(self, name->key, &(struct store_item){0}) : NULL);
    }
    return NULL;
}

unsigned doubts_undone(const struct doubts *self)
{
    return self->undone;
}

static struct error *note_success(struct hold *hold, const char *key,
                                  const struct doubted_change *change,
                                  const struct doubted_request *sent)
{
    struct store *store = hold->doubts->store;
    struct store_item found = {.type = STORE_NOTHING};
    g_autoptr(doubted_name_t) name = NULL;
    TRY(load(hold->doubts, key, &name));
    if (!name)
        return NULL;
    if (sent->size != DOUBT_NOTHING) {
        TRY(store_look(store, key, &found));
        if (change->stored && !g_str_equal(found.stamp.text, change->stored->stamp.text))
            return error_new(ERROR_RETRYABLE, "%s has changed since it was written", key);
    }
    struct doubted_request *equal = late_request_find_equal(name, sent);
    TRY(equal ? late_request_learn(store, key, equal, &found) : NULL);
    return settle(hold, name, &found);
}

/* A success that is not noted counts as one more request, since the next look will take its result
 * for the landing of one. */
static struct error *note_outcomes(struct hold *hold, const struct doubted_change *change,
                                   const struct error *failure, unsigned sent_before, bool has_twin)
{
    journal_enter_briefly(hold->doubts->journal);
    struct doubted_request sent = late_request_describe(hold->doubts->journal, change);
    TRY(leave_journal(hold->doubts));
    for (size_t i = 0; i < change->count; i++) {
        const char *key = change->keys[i];
        const struct error *error = failure ?: change->refusals ? change->refusals[i] : NULL;
        if (!doubts_can_have(key))
            continue;
        TRY(has_twin ? note_request(hold, key, sent) : NULL);
        TRY(may_land_later(error, sent_before) ? note_request(hold, key, sent) : NULL);
        struct error *unnoted =
            !error || (sent.size == DOUBT_NOTHING && error_is(error, ERROR_ABSENT))
                ? note_success(hold, key, change, &sent)
                : NULL;
        if (unnoted)
            return error_first(error_reclassify(unnoted, ERROR_RETRYABLE),
                               note_request(hold, key, sent));
    }
    return NULL;
}

/* Steps begin in order and one for each connection, so only the first that are still undone can
 * have been under way. Twice as many allow for those that overtake them now. */
static bool may_repeat_lost_request(const struct doubts *self)
{
    return self->is_blind && self->repeated < 2 * MAX(self->store->connections, USUAL_CONNECTIONS);
}

struct error *doubts_send(struct doubts *self, const struct doubted_change *change)
{
    bool is_real = false;
    for (size_t i = 0; i < change->count; i++)
        is_real |= doubts_can_have(change->keys[i]);
    if (!is_real || is_holding)
        return change->send(self->store, change);
    struct hold hold = {self, change->keys, change->count, .is_change = true};
    hold_begin(&hold);
    unsigned sent = store_changes_sent, resent = store_changes_resent;
    bool may_repeat = may_repeat_lost_request(self);
    struct error *failure = change->send(self->store, change);
    bool repeats = may_repeat && !failure; /* else it has landed, or is sent once more */
    if (repeats)
        self->repeated += change->count > 1 ? BULK_WEIGHT : 1;
    bool has_twin = repeats || resent != store_changes_resent;
    bool is_plain = !self->any && !has_twin && !failure;
    for (size_t i = 0; is_plain && change->refusals && i < change->count; i++)
        is_plain = !change->refusals[i];
    struct error *unnoted = is_plain ? NULL : note_outcomes(&hold, change, failure, sent, has_twin);
    return hold_end(&hold, error_first(unnoted, failure));
}

void doubts_begin_recovery(struct doubts *self, int64_t commit_time)
{
    if (commit_time + DOUBT_LASTS < clock_wall())
        doubts_end_recovery(self);
}

void doubts_end_wave(struct doubts *self)
{
    if (self->repeated)
        doubts_end_recovery(self);
}

void doubts_end_recovery(struct doubts *self)
{
    self->is_blind = false;
}

int64_t doubts_due(const struct doubts *self)
{
    return self->due;
}

/* No commit is under way, so a request that is still wanted has lost its step. */
static struct error *mend_unasked(struct hold *hold, struct doubted_name *name,
                                  struct store_item *found)
{
    TRY(mend(hold, name, found));
    FOR_EACH(struct doubted_request, request, name->requests)
        if (request->is_wanted && doubted_name_has(name, found))
            return settle(hold, name, found);
    return NULL;
}

/* A doubt ends only after a look, however long the volume has been unmounted. A name that the
 * store refuses to look at keeps its spare, and holds up nothing else. */
static struct error *check_held(struct hold *hold)
{
    g_autoptr(doubted_name_t) name = NULL;
    int64_t now = clock_wall();
    TRY(load(hold->doubts, *hold->keys, &name));
    if (!name)
        return NULL;
    if (name->is_at_risk) {
        struct store_item found;
        struct error *unseen = store_look(hold->doubts->store, name->key, &found);
        if (unseen)
            return error_ignore(unseen, ERROR_PERMANENT);
        TRY(mend_unasked(hold, name, &found));
    }
    return drop_old_requests(name, now) ? save(hold, name) : NULL;
}

struct checks {
    struct doubts *doubts;
    GPtrArray *names;
    bool is_due; /* else the names that are not at risk can wait */
};

static struct error *check_name(void *context, size_t index)
{
    const struct checks *checks = context;
    const struct doubted_name *name = checks->names->pdata[index];
    struct hold hold = {checks->doubts, (const char *const *)&name->key, .count = 1};
    return (name->is_at_risk || checks->is_due) && hold_begin(&hold)
               ? hold_end(&hold, check_held(&hold))
               : NULL;
}

struct error *doubts_check(struct doubts *self, bool is_awaited)
{
    bool is_due = self->any && clock_steady() >= self->due;
    if (!is_due && !(self->any && is_awaited))
        return NULL;
    journal_enter_briefly(self->journal);
    g_autoptr(GPtrArray) names = doubted_below(self->journal, "");
    TRY(journal_leave(self->journal, NULL));
    TRY(pool_for(self->remote->workers, names->len, check_name,
                 &(struct checks){self, names, is_due}));
    journal_enter_briefly(self->journal);
    self->any = doubted_any(self->journal) || journal_has_failed(self->journal);
    if (is_due || !self->any)
        self->due =
            self->any ? clock_steady() + CHECK_INTERVAL + names->len * PAUSE_FOR_EACH_NAME : NEVER;
    return journal_leave(self->journal, NULL);
}
