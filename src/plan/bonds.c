#include "plan/bonds.h"

#include "base/scope.h"

/* An inode or a transaction. */
struct party {
    int64_t id, size;
    char *path;
    GPtrArray *names;    /* struct name */
    GPtrArray *partners; /* a transaction's members, or an inode's transactions */
    GSList *links;       /* those of its names that are only recorded */
    GSList *homes;       /* deleted directories in which the records have it */
    struct party *mover; /* a transaction that has renamed it */
    bool gets_place;
    bool leaves_place; /* it is a directory that is moved or deleted */
};

/* The names of all parties and the directories above them form a tree. */
struct name {
    struct name *parent;
    GPtrArray *children;
    GPtrArray *parties; /* that had or get it */
    GPtrArray *markers; /* parties that are to arrive, with it as their scope */
    bool is_held, is_above_held;
};

struct bonds {
    GHashTable *parties, *names;
    bool folds_case;
    const struct turns *turns;
};

static void party_free(void *pointer)
{
    struct party *party = pointer;
    g_free(party->path);
    g_ptr_array_unref(party->names);
    g_ptr_array_unref(party->partners);
    g_slist_free(party->links);
    g_slist_free(party->homes);
    g_free(party);
}

static void name_free(void *pointer)
{
    struct name *name = pointer;
    g_ptr_array_unref(name->children);
    g_ptr_array_unref(name->parties);
    g_ptr_array_unref(name->markers);
    g_free(name);
}

static struct party *party_of(struct bonds *bonds, int64_t id)
{
    struct party *party = g_hash_table_lookup(bonds->parties, KEY(id));
    if (!party) {
        party = NEW(struct party, id, .names = g_ptr_array_new(), .partners = g_ptr_array_new());
        g_hash_table_insert(bonds->parties, KEY(id), party);
    }
    return party;
}

static char *key_of(const struct bonds *bonds, const char *path)
{
    return bonds->folds_case ? path_fold(path) : g_strdup(path);
}

static struct name *name_with_key(struct bonds *bonds, const char *key)
{
    struct name *name = g_hash_table_lookup(bonds->names, key);
    if (name)
        return name;
    g_autofree char *above = *key ? path_parent(key) : NULL;
    name = NEW(struct name, above ? name_with_key(bonds, above) : NULL, g_ptr_array_new(),
               g_ptr_array_new(), g_ptr_array_new(), .is_held = false);
    if (name->parent)
        g_ptr_array_add(name->parent->children, name);
    g_hash_table_insert(bonds->names, g_strdup(key), name);
    return name;
}

static struct name *add_name(struct bonds *bonds, struct party *party, const char *path)
{
    g_autofree char *key = key_of(bonds, path);
    struct name *name = name_with_key(bonds, key);
    g_ptr_array_add(name->parties, party);
    g_ptr_array_add(party->names, name);
    party->path = party->path ?: g_strdup(path);
    return name;
}

static bool is_visible(const struct place *place)
{
    return place->ino && !path_is_hidden(place->path);
}

static void add_if_marker(struct bonds *bonds, struct party *party, struct name *name,
                          const char *path)
{
    int levels = turns_marker(bonds->turns, path).levels;
    for (int i = 0; i < levels; i++)
        name = name->parent ?: name;
    if (levels > 0)
        g_ptr_array_add(name->markers, party);
}

static void add_wanted(struct bonds *bonds, const struct place *place, const struct place *present)
{
    struct party *party = party_of(bonds, place->ino);
    struct name *name = add_name(bonds, party, place->path);
    party->size += place->size;
    party->gets_place |= !present || present->ino != place->ino;
    if (place->kind == PLACE_FILE && (!present || present->version != place->version))
        add_if_marker(bonds, party, name, place->path);
}

static void add_present(struct bonds *bonds, const struct place *place, const struct place *wanted)
{
    struct party *party = party_of(bonds, place->ino);
    add_name(bonds, party, place->path);
    party->leaves_place |= place->kind == PLACE_DIRECTORY && (!wanted || wanted->ino != place->ino);
}

struct bonds *bonds_new(const GPtrArray *before, const GPtrArray *after,
                        const struct plan_rules *rules)
{
    struct bonds *bonds = NEW(struct bonds, g_hash_table_new_full(NULL, NULL, NULL, party_free),
                              g_hash_table_new_full(g_str_hash, g_str_equal, g_free, name_free),
                              rules->folds_case, rules->turns);
    g_autoptr(GHashTable) present = places_by_path(before), wanted = places_by_path(after);
    FOR_EACH(struct place, place, after)
        if (is_visible(place))
            add_wanted(bonds, place, g_hash_table_lookup(present, place->path));
    FOR_EACH(struct place, place, before)
        if (is_visible(place))
            add_present(bonds, place, g_hash_table_lookup(wanted, place->path));
    return bonds;
}

void bonds_free(struct bonds *bonds)
{
    g_hash_table_unref(bonds->parties);
    g_hash_table_unref(bonds->names);
    g_free(bonds);
}

void bonds_add_name(struct bonds *bonds, int64_t id, const char *path)
{
    add_name(bonds, party_of(bonds, id), path);
}

void bonds_add_link(struct bonds *bonds, int64_t ino, const char *path)
{
    struct party *party = party_of(bonds, ino);
    g_autofree char *key = key_of(bonds, path);
    if (g_ptr_array_find(name_with_key(bonds, key)->parties, party, NULL))
        return;
    struct name *name = add_name(bonds, party, path);
    party->links = g_slist_prepend(party->links, name);
    add_if_marker(bonds, party, name, path);
}

void bonds_add_home(struct bonds *bonds, int64_t ino, int64_t directory)
{
    struct party *party = party_of(bonds, ino);
    party->homes = g_slist_prepend(party->homes, party_of(bonds, directory));
}

void bonds_add_member(struct bonds *bonds, int64_t transaction, int64_t ino, bool moves)
{
    struct party *whole = party_of(bonds, transaction), *member = party_of(bonds, ino);
    if (moves)
        member->mover = whole;
    if (member->partners->len > 0 && member->partners->pdata[member->partners->len - 1] == whole)
        return;
    g_ptr_array_add(whole->partners, member);
    g_ptr_array_add(member->partners, whole);
    whole->size += member->size;
}

static const struct party *first_transaction(const struct party *member)
{
    return member && member->partners->len > 0 ? member->partners->pdata[0] : NULL;
}

static const struct party *transaction_above(const struct name *directory)
{
    FOR_EACH(struct party, party, directory->parties)
        if (party->mover && party->gets_place)
            return party->mover;
    FOR_EACH(struct party, marker, directory->markers)
        if (first_transaction(marker))
            return first_transaction(marker);
    return NULL;
}

static const struct party *transaction_above_links(const struct party *file)
{
    const struct party *whole = NULL;
    for (const GSList *link = file ? file->links : NULL; link && !whole; link = link->next)
        for (const struct name *above = ((struct name *)link->data)->parent; above && !whole;
             above = above->parent)
            whole = transaction_above(above);
    return whole;
}

int64_t bonds_transaction_of(const struct bonds *bonds, const struct place *file)
{
    if (path_is_hidden(file->path))
        return 0;
    const struct party *party = g_hash_table_lookup(bonds->parties, KEY(file->ino));
    const struct party *whole = first_transaction(party) ?: transaction_above_links(party);
    g_autofree char *above = whole ? NULL : key_of(bonds, file->path);
    while (!whole && *above) {
        path_pop(above);
        const struct name *directory = g_hash_table_lookup(bonds->names, above);
        whole = directory ? transaction_above(directory) : NULL;
    }
    return whole ? whole->id : 0;
}

int64_t bonds_weight(const struct bonds *bonds, int64_t transaction)
{
    return ((struct party *)g_hash_table_lookup(bonds->parties, KEY(transaction)))->size;
}

/* These two add to `due` the parties that must be held too. */
static void hold_below(struct name *name, GPtrArray *due)
{
    if (name->is_held)
        return;
    name->is_held = true;
    g_ptr_array_extend(due, name->parties, NULL, NULL);
    FOR_EACH(struct name, child, name->children)
        hold_below(child, due);
}

static void hold_above(const struct name *name, GPtrArray *due)
{
    for (struct name *above = name->parent; above && !above->is_above_held; above = above->parent) {
        above->is_above_held = true;
        g_ptr_array_extend(due, above->markers, NULL, NULL);
        FOR_EACH(struct party, party, above->parties)
            if (party->leaves_place)
                g_ptr_array_add(due, party);
    }
}

void bonds_hold(struct bonds *bonds, int64_t id, void *cause, GHashTable *held)
{
    g_autoptr(GPtrArray) due = g_ptr_array_new();
    g_ptr_array_add(due, party_of(bonds, id));
    while (due->len > 0) {
        const struct party *party = g_ptr_array_steal_index(due, due->len - 1);
        if (g_hash_table_contains(held, KEY(party->id)))
            continue;
        g_hash_table_insert(held, KEY(party->id), cause);
        g_ptr_array_extend(due, party->partners, NULL, NULL);
        for (const GSList *home = party->homes; home; home = home->next)
            g_ptr_array_add(due, home->data);
        FOR_EACH(struct name, name, party->names) {
            hold_below(name, due);
            hold_above(name, due);
        }
    }
}

const char *bonds_name(const struct bonds *bonds, int64_t id)
{
    const struct party *party = g_hash_table_lookup(bonds->parties, KEY(id));
    return party ? party->path : NULL;
}
