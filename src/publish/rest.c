#include "publish/rest.h"

#include "base/io.h"
#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/places.h"

#define REST_FACTOR 8
#define SHORTEST_REST (3 * SECOND)
#define LONGEST_REST (600 * SECOND)
/* A change must last so long to end a rest, which the journal file of a database does not. */
#define LASTING SECOND
/* The requests for one file take as long as so many bytes. */
#define BYTES_FOR_A_FILE (64 * KIB)

/* An inode of a commit that has uploaded files again. */
struct member {
    int64_t ended, expires;
    int64_t took; /* its share of the commit's time; 0 unless it is one of those files */
};

struct rest {
    GHashTable *members;        /* inode to struct member */
    int64_t other, other_since; /* a changed inode that has nothing to do with them */
};

struct rest *rest_new(void)
{
    return NEW(struct rest, .members = g_hash_table_new_full(NULL, NULL, NULL, g_free));
}

void rest_free(struct rest *self)
{
    g_hash_table_unref(self->members);
    g_free(self);
}

static int64_t rest_after(int64_t took)
{
    return CLAMP(REST_FACTOR * took, SHORTEST_REST, LONGEST_REST);
}

static bool uploads_again(const struct step *step)
{
    return step->staged && step->replaces && step->replaces->ino == step->ino;
}

static double weight_of(const struct step *step)
{
    return (double)(BYTES_FOR_A_FILE + (step->staged ? step->from->size : 0));
}

static struct member *member_of(const struct rest *self, int64_t ino)
{
    return g_hash_table_lookup(self->members, KEY(ino));
}

static gboolean has_expired(G_GNUC_UNUSED void *ino, void *member, void *now)
{
    return ((struct member *)member)->expires <= *(int64_t *)now;
}

void rest_note_commit(struct rest *self, const struct record *record, int64_t began, int64_t ended)
{
    double total = 0;
    bool any = false;
    g_hash_table_foreach_remove(self->members, has_expired, &ended);
    self->other = 0;
    FOR_EACH(struct step, step, record->steps) {
        total += weight_of(step);
        any |= uploads_again(step);
    }
    if (!any)
        return;
    FOR_EACH(struct record_node, item, record->nodes)
        g_hash_table_insert(self->members, KEY(item->node.ino),
                            NEW(struct member, ended, ended + rest_after(ended - began), 0));
    FOR_EACH(struct step, step, record->steps)
        if (uploads_again(step) && member_of(self, step->ino))
            member_of(self, step->ino)->took +=
                1 + (int64_t)((double)(ended - began) * weight_of(step) / total);
}

enum change { CHANGE_REWRITES, CHANGE_GOES_ALONG, CHANGE_OTHER };

/* Files that come and go beside a rewritten one also set the times of its directory. */
static bool is_only_touched(struct journal *journal, const struct node *node)
{
    return S_ISDIR(node->mode) && node->ctime == node->mtime &&
           g_str_equal(backlog_state_of(journal, node), "published");
}

static enum change classify(struct journal *journal, int64_t ino, const struct member *member)
{
    struct node node;
    bool exists = node_get(journal, ino, &node) && node.nlink > 0 && !node_is_unborn(&node);
    if (member && member->took)
        return exists && !version_has_place(journal, node.version) ? CHANGE_REWRITES : CHANGE_OTHER;
    if (exists)
        return is_only_touched(journal, &node) ? CHANGE_GOES_ALONG : CHANGE_OTHER;
    g_autoptr(GPtrArray) places = places_of_inode(journal, ino);
    return member || places->len == 0 ? CHANGE_GOES_ALONG : CHANGE_OTHER;
}

int64_t rest_until(struct rest *self, struct journal *journal, int64_t now)
{
    g_hash_table_foreach_remove(self->members, has_expired, &now);
    if (g_hash_table_size(self->members) == 0)
        return 0;
    g_autoptr(GArray) inodes = dirty_inodes(journal);
    int64_t ended = 0, took = 0, other = 0;
    for (unsigned i = 0; i < inodes->len; i++) {
        int64_t ino = g_array_index(inodes, int64_t, i);
        const struct member *member = member_of(self, ino);
        enum change change = classify(journal, ino, member);
        if (member && change == CHANGE_REWRITES) {
            ended = MAX(ended, member->ended);
            took += member->took;
        } else if (change == CHANGE_OTHER && (!other || ino == self->other)) {
            other = ino;
        }
    }
    self->other_since = other && other == self->other ? self->other_since : now;
    self->other = other;
    return took ? MIN(ended + rest_after(took), self->other_since + LASTING) : 0;
}
