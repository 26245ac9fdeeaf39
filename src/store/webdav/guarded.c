#include "store/webdav/guarded.h"

#include <string.h>

#include "base/clock.h"
#include "base/scope.h"
#include "store/logins.h"

/* One refusal may be a slip of the server. */
#define MOST_STRIKES 2
/* A request that has not been refused by then is taken for a long transfer. */
#define VERDICT_TIME (5 * SECOND)

struct strikes {
    unsigned own;    /* refusals of the name itself */
    char *member;    /* the first name in it that was refused */
    bool has_second; /* another one has been refused since */
    int64_t last;    /* refusal */
    unsigned insistence;
    const struct guarded_request *trial; /* under way, to find out about the others */
};

struct guarded {
    pthread_mutex_t lock;
    pthread_cond_t ended;
    GHashTable *strikes; /* by "METHOD key" */
};

static void strikes_free(void *strikes)
{
    g_free(((struct strikes *)strikes)->member);
    g_free(strikes);
}

struct guarded *guarded_new(void)
{
    return NEW(struct guarded, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
               g_hash_table_new_full(g_str_hash, g_str_equal, g_free, strikes_free));
}

void guarded_free(struct guarded *self)
{
    g_hash_table_unref(self->strikes);
    g_free(self);
}

static char *place_of(const struct guarded_request *request)
{
    return g_strjoin(" ", request->method, request->key, NULL);
}

/* Returns the name that it has cut off. Never reaches the root. */
static const char *go_up(char *place)
{
    char *slash = strrchr(place, '/');
    if (slash)
        *slash++ = '\0';
    return slash;
}

static gboolean is_old(G_GNUC_UNUSED void *place, void *strikes, G_GNUC_UNUSED void *context)
{
    return clock_steady() - ((struct strikes *)strikes)->last >= LOGIN_WINDOW;
}

/* The struct strikes of the request's name and of the directories above it. */
static GPtrArray *strikes_on_way(struct guarded *self, const struct guarded_request *request)
{
    g_autofree char *place = place_of(request);
    GPtrArray *way = g_ptr_array_new();
    do {
        struct strikes *found = g_hash_table_lookup(self->strikes, place);
        if (found)
            g_ptr_array_add(way, found);
    } while (go_up(place));
    return way;
}

enum verdict { GOES, WAITS, IS_HELD };

static enum verdict try_to_go(struct guarded *self, const struct guarded_request *request)
{
    g_autoptr(GPtrArray) way = strikes_on_way(self, request);
    enum verdict verdict = GOES;
    FOR_EACH(struct strikes, found, way) {
        if (is_old(NULL, found, NULL))
            continue;
        if (found->insistence == request->insistence &&
            (found->own >= MOST_STRIKES || found->has_second))
            return IS_HELD;
        verdict = found->trial ? WAITS : verdict;
    }
    FOR_EACH(struct strikes, found, way)
        found->trial = verdict == GOES ? request : found->trial;
    return verdict;
}

bool guarded_begin(struct guarded *self, struct guarded_request *request)
{
    int64_t deadline = clock_steady() + VERDICT_TIME;
    enum verdict verdict;
    LOCKED(&self->lock);
    while ((verdict = try_to_go(self, request)) == WAITS &&
           clock_wait(&self->ended, &self->lock, deadline)) {
    }
    request->began = clock_steady();
    return verdict != IS_HELD;
}

/* Of the place itself, or of its `member`. Requests that were under way together count as one. */
static void strike(struct guarded *self, const char *place, const char *member,
                   const struct guarded_request *request)
{
    struct strikes *found = g_hash_table_lookup(self->strikes, place);
    if (!found)
        g_hash_table_insert(self->strikes, g_strdup(place), found = g_new0(struct strikes, 1));
    if (request->began >= found->last) {
        found->own += !member;
        found->member = found->member ?: g_strdup(member);
        found->has_second |= member && !g_str_equal(member, found->member);
    }
    found->last = clock_steady();
    found->insistence = request->insistence;
}

/* Directories that cannot be listed say nothing about the next one, which may be the user's own. */
static void note_refusal(struct guarded *self, const struct guarded_request *request)
{
    g_autofree char *place = place_of(request);
    g_hash_table_foreach_remove(self->strikes, is_old, NULL);
    const char *member = NULL;
    do
        strike(self, place, member, request);
    while (!g_str_equal(request->method, "PROPFIND") && (member = go_up(place)));
}

static void note_success(struct guarded *self, const struct guarded_request *request)
{
    g_autofree char *place = place_of(request);
    do
        g_hash_table_remove(self->strikes, place);
    while (go_up(place));
}

void guarded_end(struct guarded *self, const struct guarded_request *request, int status)
{
    LOCKED(&self->lock);
    g_autoptr(GPtrArray) way = strikes_on_way(self, request);
    FOR_EACH(struct strikes, found, way)
        found->trial = found->trial == request ? NULL : found->trial;
    if (status == 401)
        note_refusal(self, request);
    else if (status / 100 == 2)
        note_success(self, request);
    pthread_cond_broadcast(&self->ended);
}
