#include "store/logins.h"

#include "base/log.h"
#include "base/scope.h"
#include "base/text.h"
#include "store/back_end.h"

/* No login goes unasked while so many refusals lie in the window. That leaves one for the user. */
#define MOST_REFUSALS 3
#define PAUSE (240 * SECOND)
/* A connection of ours may count against a limit for a moment after it has closed. */
#define PAUSE_AFTER_DOUBT SECOND
/* Where each request logs in, one that is accepted passes its place on to one that follows. */
#define FRESH (20 * MILLISECOND)
#define WAIT_BEFORE_PROBE (100 * MILLISECOND)
#define LOOK_INTERVAL (20 * MILLISECOND)

struct logins {
    const struct store *store;
    enum login_style style;
    const struct address *address;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct login_secret *secret;
    struct login_memory *memory;
    GArray *doubts;  /* struct login_note: unclear refusals, which stay unshared */
    char *words;     /* of the last refusal */
    bool is_trusted; /* the secret has worked, and has not been refused since */
    enum login_urge urge;
    atomic_uint insistence;
    bool has_trial, has_probe; /* under way */
    unsigned unproven;         /* logins under way that nothing has vouched for */
    /* Numbers of logins: the last one that was sent, sent unproven, and accepted. */
    uint64_t sent, sent_unproven, accepted;
    uint64_t proven; /* up to this one, none counts as unproven any more */
    uint64_t refusals;
    GArray *places; /* the steady times of acceptances that no request has followed, oldest first */
};

/* What the recent refusals amount to. Times are by clock_wall. */
struct standing {
    unsigned recent;     /* with any secret */
    int64_t first, last; /* of those with today's secret that no success has followed, or 0 */
    bool is_certain;     /* one of those is no doubt */
    int64_t room_at;     /* from when fewer than MOST_REFUSALS lie in the window */
};

struct logins *logins_new(const struct store *store, enum login_style style,
                          const struct address *address, struct login_secret *secret)
{
    g_autofree char *account =
        address ? g_strjoin("\n", address->origin, address->user ?: "", NULL) : NULL;
    return NEW(struct logins, store, style, address, PTHREAD_MUTEX_INITIALIZER,
               PTHREAD_COND_INITIALIZER, secret, login_memory_new(account, LOGIN_WINDOW),
               g_array_new(FALSE, FALSE, sizeof(struct login_note)), .urge = LOGIN_HURRIES,
               .places = g_array_new(FALSE, FALSE, sizeof(int64_t)));
}

void logins_free(struct logins *self)
{
    g_clear_pointer(&self->secret, login_secret_free);
    login_memory_free(self->memory);
    g_array_unref(self->doubts);
    g_array_unref(self->places);
    g_free(self->words);
    g_free(self);
}

static struct login_mark current_mark(const struct logins *self)
{
    return self->secret ? login_secret_mark(self->secret) : (struct login_mark){"none"};
}

static bool is_current(const struct logins *self, const struct login_mark *mark)
{
    return g_str_equal(mark->text, current_mark(self).text);
}

/* For a refusal that may be owed to the address's path, and so must not pause those of another. */
static struct login_mark for_this_path(const struct logins *self, struct login_mark mark)
{
    if (self->style != LOGIN_PER_REQUEST || !self->address)
        return mark;
    g_autofree char *facts = g_strconcat(mark.text, self->address->path, NULL);
    return login_mark_of(facts);
}

static bool concerns_us(const struct logins *self, const struct login_note *note)
{
    return is_current(self, &note->mark) ||
           g_str_equal(note->mark.text, for_this_path(self, current_mark(self)).text);
}

/* Goes from the newest note to the oldest. */
static void tally(const struct logins *self, const GArray *notes, struct standing *standing)
{
    bool is_mended = false;
    for (unsigned i = notes->len; i--;) {
        const struct login_note *note = &g_array_index(notes, struct login_note, i);
        is_mended |= note->is_accepted && is_current(self, &note->mark);
        if (note->is_accepted || ABS(clock_wall() - note->time) >= LOGIN_WINDOW)
            continue;
        if (++standing->recent == MOST_REFUSALS)
            standing->room_at = note->time + LOGIN_WINDOW;
        if (is_mended || !concerns_us(self, note))
            continue;
        standing->first = note->time;
        standing->last = MAX(standing->last, note->time);
        standing->is_certain |= notes != self->doubts;
    }
}

/* Also takes up a secret that has been corrected. */
static struct standing assess(struct logins *self)
{
    for (;;) {
        struct standing standing = {0};
        tally(self, self->doubts, &standing);
        tally(self, login_memory_recall(self->memory), &standing);
        self->is_trusted &= !standing.last;
        if (self->is_trusted || !self->secret || !login_secret_renew(self->secret))
            return standing;
    }
}

static int64_t next_try(const struct logins *self, const struct standing *standing)
{
    if (!standing->last || self->urge == LOGIN_INSISTS)
        return 0;
    return MAX(standing->room_at, self->urge == LOGIN_HURRIES ? 0 : standing->last + PAUSE);
}

static struct error *describe(const struct logins *self, const struct standing *standing)
{
    const char *words =
        self->words
            ?: "the server has lately refused this login: check the user, and the password or key";
    if (!standing->is_certain)
        return error_new(ERROR_BUSY, "the server takes no further login now: %s", words);
    int64_t left = MAX(next_try(self, standing) - clock_wall(), 0);
    g_autofree char *pause = text_duration((left / SECOND + 1) * SECOND);
    return error_new(ERROR_LOGIN_REFUSED,
                     "%s; so that the server bans nobody, the next try waits %s, or for a changed "
                     "%s, stagefs sync or stagefs doctor",
                     words, pause, self->address && self->address->password ? "password" : "key");
}

bool logins_urge(struct logins *self, enum login_urge urge)
{
    if (!self)
        return false;
    LOCKED(&self->lock);
    self->insistence += urge == LOGIN_INSISTS;
    bool stands = assess(self).last;
    if (stands)
        self->urge = MAX(self->urge, urge);
    return stands;
}

unsigned logins_insistence(const struct logins *self)
{
    return self ? self->insistence : 0;
}

struct error *logins_problem(struct logins *self, int64_t *since)
{
    if (!self)
        return NULL;
    LOCKED(&self->lock);
    struct standing standing = assess(self);
    if (!standing.is_certain)
        return NULL;
    *since = standing.first;
    return describe(self, &standing);
}

static void take_secret(const struct logins *self, struct login *login)
{
    login->mark = current_mark(self);
    login->password = self->address ? self->address->password : NULL;
}

bool login_prepare(struct logins *self, struct login *login)
{
    LOCKED(&self->lock);
    bool stands = !self->is_trusted && assess(self).last;
    take_secret(self, login);
    return stands;
}

static bool take_place(struct logins *self)
{
    while (self->places->len && clock_steady() - g_array_index(self->places, int64_t, 0) >= FRESH)
        g_array_remove_index(self->places, 0);
    return self->places->len && g_array_set_size(self->places, self->places->len - 1);
}

/* While the secret is trusted. `ahead` is the last login that was sent before the wait began. An
 * earlier one vouches for nothing: the password may have changed while it was answered. */
static bool may_join(struct logins *self, const struct standing *standing, struct login *login,
                     uint64_t ahead, int64_t waited)
{
    bool per_request = self->style == LOGIN_PER_REQUEST;
    if (take_place(self) || self->accepted >= ahead)
        return true;
    if (self->unproven < (per_request && !standing->recent ? 2 : 1)) {
        self->unproven++;
        self->sent_unproven = self->sent + 1;
        return login->is_unproven = true;
    }
    login->is_probe = login->may_probe && !self->has_probe && waited >= WAIT_BEFORE_PROBE;
    self->has_probe |= login->is_probe;
    return login->is_probe;
}

/* While it is not: one login at a time, of all processes. One that is stuck is not waited for. A
 * probe that is still under way asks the same question, and may settle it. */
static struct error *try_for_trial(struct logins *self, struct login *login, bool is_late)
{
    if (self->has_trial || self->has_probe || (!login_memory_take_turn(self->memory) && !is_late))
        return NULL;
    struct standing standing = assess(self);
    bool tests_doubt = standing.last && !standing.is_certain && !login->has_company;
    int64_t rest = self->style == LOGIN_PER_CONNECTION ? PAUSE_AFTER_DOUBT : 0;
    bool is_due = tests_doubt ? ABS(clock_wall() - standing.last) >= rest
                              : clock_wall() >= next_try(self, &standing);
    self->has_trial = login->is_trial = is_due;
    login->is_probe = is_due && login->may_probe;
    if (!is_due)
        login_memory_end_turn(self->memory);
    return is_due || tests_doubt ? NULL : describe(self, &standing);
}

static void end(struct logins *self, struct login *login)
{
    if (login->is_unproven && login->number > self->proven)
        self->unproven--;
    if (login->is_trial)
        login_memory_end_turn(self->memory);
    self->has_trial &= !login->is_trial;
    self->has_probe &= !login->is_probe || login->is_trial;
    login->is_trial = login->is_unproven = login->is_probe = false;
    login->logins = NULL;
    pthread_cond_broadcast(&self->changed);
}

static struct error *await_turn(struct logins *self, struct login *login)
{
    uint64_t ahead = MAX(self->sent, self->accepted + 1);
    for (int64_t began = clock_steady(); !self->store->cancelled;) {
        struct standing standing = assess(self);
        int64_t waited = clock_steady() - began;
        bool is_late = waited >= self->store->stall_timeout;
        TRY(self->is_trusted ? NULL : try_for_trial(self, login, is_late));
        if (login->is_trial ||
            (self->is_trusted && may_join(self, &standing, login, ahead, waited)))
            return NULL;
        if (is_late)
            return store_silence(waited);
        clock_wait(&self->changed, &self->lock, clock_steady() + LOOK_INTERVAL);
    }
    return store_cancellation();
}

struct error *login_begin(struct logins *self, struct login *login)
{
    if (!self || login->logins)
        return NULL;
    LOCKED(&self->lock);
    TRY(await_turn(self, login));
    login->logins = self;
    login->number = ++self->sent;
    login->refusals = self->refusals;
    if (*login->mark.text && !is_current(self, &login->mark)) {
        end(self, login);
        return error_new(ERROR_BUSY, "the password has just been changed");
    }
    take_secret(self, login);
    return NULL;
}

static void trust(struct logins *self, const struct login *login)
{
    if (login->is_trial) {
        g_array_set_size(self->doubts, 0);
        if (assess(self).last)
            login_memory_add(self->memory, (struct login_note){clock_wall(), true, login->mark});
        g_clear_pointer(&self->words, g_free);
        self->urge = LOGIN_WAITS;
        self->is_trusted = is_current(self, &login->mark);
    }
    self->accepted = MAX(self->accepted, login->number);
    if (login->number >= self->sent_unproven) {
        self->proven = MAX(self->proven, login->number);
        self->unproven = 0;
    }
    if (self->style == LOGIN_PER_REQUEST)
        g_array_append_vals(self->places, &(int64_t){clock_steady()}, 1);
}

void login_accepted(struct login *login)
{
    struct logins *self = login->logins;
    if (!self)
        return;
    LOCKED(&self->lock);
    /* One that was under way at a refusal may have been checked before the password changed. */
    if (login->refusals == self->refusals)
        trust(self, login);
    end(self, login);
}

static void note_refusal(struct logins *self, const struct login *login, bool is_doubt)
{
    struct login_note note = {clock_wall(), false,
                              self->accepted ? login->mark : for_this_path(self, login->mark)};
    g_array_append_val(self->doubts, note);
    if (is_doubt)
        return;
    for (unsigned i = 0; i < self->doubts->len; i++)
        login_memory_add(self->memory, g_array_index(self->doubts, struct login_note, i));
    g_array_set_size(self->doubts, 0);
}

struct error *login_refused(struct login *login, struct error *refusal, bool is_unclear)
{
    struct logins *self = login->logins;
    if (!self)
        return refusal;
    AUTO_ERROR *cause = refusal;
    LOCKED(&self->lock);
    bool was_certain = assess(self).is_certain;
    /* A login that was sent alone, to find out, settles the matter. */
    note_refusal(self, login,
                 is_unclear && self->accepted && !was_certain &&
                     (login->has_company || !login->is_trial));
    self->refusals += is_current(self, &login->mark);
    self->urge = login->is_trial ? LOGIN_WAITS : self->urge;
    g_free(self->words);
    self->words = g_strdup(cause->message);
    end(self, login);
    struct standing standing = assess(self);
    if (!standing.last)
        return error_new(ERROR_BUSY, "%s; it has been changed since", cause->message);
    struct error *error = describe(self, &standing);
    /* A refusal at the start ends the command, which says so itself. */
    if (self->accepted && !was_certain)
        log_say(standing.is_certain ? LOG_WARNING : LOG_INFO, "%s", error->message);
    return error;
}

void login_abandon(struct login *login)
{
    struct logins *self = login->logins;
    if (!self)
        return;
    LOCKED(&self->lock);
    end(self, login);
}
