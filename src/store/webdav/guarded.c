#include "store/webdav/guarded.h"

#include <string.h>

#include "base/clock.h"
#include "base/scope.h"
#include "store/logins.h"

/* One refusal may be a slip of the server. */
#define MOST_STRIKES 2

struct strikes {
    unsigned own, members; /* refusals of the name itself; different names in it that have some */
    int64_t last;
    unsigned insistence;
};

struct guarded {
    pthread_mutex_t lock;
    GHashTable *strikes; /* by "METHOD key" */
};

struct guarded *guarded_new(void)
{
    return NEW(struct guarded, PTHREAD_MUTEX_INITIALIZER,
               g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free));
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

/* Never reaches the root. */
static bool go_up(char *place)
{
    char *slash = strrchr(place, '/');
    if (slash)
        *slash = '\0';
    return slash;
}

static gboolean is_old(G_GNUC_UNUSED void *place, void *strikes, G_GNUC_UNUSED void *context)
{
    return clock_steady() - ((struct strikes *)strikes)->last >= LOGIN_WINDOW;
}

bool guarded_holds_back(struct guarded *self, const struct guarded_request *request)
{
    g_autofree char *place = place_of(request);
    LOCKED(&self->lock);
    do {
        struct strikes *found = g_hash_table_lookup(self->strikes, place);
        if (found && !is_old(place, found, NULL) && found->insistence == request->insistence &&
            MAX(found->own, found->members) >= MOST_STRIKES)
            return true;
    } while (go_up(place));
    return false;
}

/* Requests that were under way together count as one. Returns whether it is the first there. */
static bool strike(struct guarded *self, const char *place, const struct guarded_request *request,
                   bool is_own, bool is_new_member)
{
    struct strikes *found = g_hash_table_lookup(self->strikes, place);
    bool is_first = !found;
    if (is_first)
        g_hash_table_insert(self->strikes, g_strdup(place), found = g_new0(struct strikes, 1));
    if (request->began >= found->last) {
        found->own += is_own;
        found->members += is_new_member;
    }
    found->last = clock_steady();
    found->insistence = request->insistence;
    return is_first;
}

/* Directories that cannot be listed say nothing about the next one, which may be the user's own. */
void guarded_note_refusal(struct guarded *self, const struct guarded_request *request)
{
    g_autofree char *place = place_of(request);
    LOCKED(&self->lock);
    g_hash_table_foreach_remove(self->strikes, is_old, NULL);
    bool is_new = strike(self, place, request, true, false);
    while (!g_str_equal(request->method, "PROPFIND") && go_up(place))
        is_new = strike(self, place, request, false, is_new);
}

void guarded_note_success(struct guarded *self, const struct guarded_request *request)
{
    g_autofree char *place = place_of(request);
    LOCKED(&self->lock);
    do
        g_hash_table_remove(self->strikes, place);
    while (go_up(place));
}
