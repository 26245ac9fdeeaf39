#include "remote/replaced.h"

#include "base/scope.h"

#define MOST_NAMES 4096
#define LATELY (300 * SECOND)

struct loss {
    char *key;
    int64_t version, time;
};

struct replaced {
    pthread_mutex_t lock;
    GQueue losses;      /* the latest first */
    GHashTable *by_key; /* the latest of each */
};

static void loss_free(void *loss)
{
    g_free(((struct loss *)loss)->key);
    g_free(loss);
}

struct replaced *replaced_new(void)
{
    return NEW(struct replaced, PTHREAD_MUTEX_INITIALIZER, G_QUEUE_INIT,
               g_hash_table_new(g_str_hash, g_str_equal));
}

void replaced_free(struct replaced *self)
{
    g_hash_table_unref(self->by_key);
    g_queue_clear_full(&self->losses, loss_free);
    g_free(self);
}

static void add(struct replaced *self, const char *key, int64_t version, int64_t time)
{
    if (path_is_hidden(key))
        return;
    struct loss *loss = NEW(struct loss, g_strdup(key), version, time);
    g_queue_push_head(&self->losses, loss);
    g_hash_table_replace(self->by_key, loss->key, loss);
    if (self->losses.length <= MOST_NAMES)
        return;
    struct loss *oldest = g_queue_pop_tail(&self->losses);
    if (g_hash_table_lookup(self->by_key, oldest->key) == oldest)
        g_hash_table_remove(self->by_key, oldest->key);
    loss_free(oldest);
}

void replaced_note(struct replaced *self, const struct record *record, int64_t time)
{
    if (time < clock_wall() - LATELY)
        return;
    LOCKED(&self->lock);
    FOR_EACH(struct record_node, item, record->nodes)
        FOR_EACH(struct place, place, item->places)
            if (item->gone && place->kind == PLACE_DIRECTORY)
                add(self, place->path, 0, time);
    FOR_EACH(struct step, step, record->steps) {
        if (step->from && (step->op == STEP_MOVE || step->op == STEP_DELETE))
            add(self, step->from->path, step->from->version, time);
        if (step->replaces && step->to && step->op != STEP_RELABEL)
            add(self, step->to, step->replaces->version, time);
    }
}

bool replaced_lately(struct replaced *self, const char *key)
{
    g_autofree char *path = g_strdup(key);
    int64_t since = clock_wall() - LATELY;
    LOCKED(&self->lock);
    do {
        const struct loss *loss = g_hash_table_lookup(self->by_key, path);
        if (loss && loss->time >= since)
            return true;
    } while (path_pop(path));
    return false;
}

char *replaced_key_of(struct replaced *self, int64_t version)
{
    LOCKED(&self->lock);
    for (const GList *link = self->losses.head; link; link = link->next)
        if (((const struct loss *)link->data)->version == version)
            return g_strdup(((const struct loss *)link->data)->key);
    return NULL;
}
