#include "publish/modes/policy.h"

#include "base/acl.h"
#include "base/log.h"
#include "base/scope.h"
#include "journal/modes.h"
#include "journal/places.h"
#include "journal/tree.h"

struct policy {
    struct journal *journal;
    struct store *store;
    GHashTable *nodes;   /* inode to the record's struct record_node */
    GHashTable *changes; /* inode to enum access_change */
    bool root_stays_open;
    struct semaphore trying;
    bool tried, unsupported;
};

/* For what was found, the mount shows the daemon's own numbers where it cannot use the store's. */
static int64_t wanted_user(const struct store *store, const struct node *node, bool found)
{
    bool can_give = store_has(store, STORE_LOCAL_OWNERS) && geteuid() == 0;
    return !can_give || (found && node->uid == getuid()) ? ACCESS_ANY_ID : (int64_t)node->uid;
}

/* A group that has the same rights as others is not worth a call for each new file. */
static int64_t wanted_group(const struct store *store, const struct node *node, unsigned mode,
                            bool found)
{
    bool matters = ((mode >> 3 ^ mode) & S_IRWXO) || node->ino >= FIRST_FOUND_ID;
    if (node->gid == getgid() && (found || !matters))
        return ACCESS_ANY_ID;
    return store_has(store, STORE_LOCAL_OWNERS) ? (int64_t)node->gid : ACCESS_NO_GROUP;
}

struct access wanted_access(const struct store *store, const struct node *node, GBytes *acl,
                            const char *found_at)
{
    unsigned mode = (acl_plain_mode(acl, node->mode) & ACCESSPERMS) |
                    (S_ISDIR(node->mode) ? node->mode & S_ISVTX : 0);
    return (struct access){.mode = mode,
                           .uid = wanted_user(store, node, found_at),
                           .gid = wanted_group(store, node, mode, found_at),
                           .acl_of = found_at,
                           .adds_no_writers = node->ino < FIRST_FOUND_ID};
}

const struct record_node *policy_node(const struct policy *policy, int64_t ino)
{
    return g_hash_table_lookup(policy->nodes, KEY(ino));
}

enum access_change policy_change(const struct policy *policy, int64_t ino)
{
    return GPOINTER_TO_SIZE(g_hash_table_lookup(policy->changes, KEY(ino)));
}

bool policy_has_changes(const struct policy *policy)
{
    return g_hash_table_size(policy->changes) > 0;
}

void policy_note_change(struct policy *policy, int64_t ino, enum access_change change)
{
    if (ino && change > policy_change(policy, ino))
        g_hash_table_insert(policy->changes, KEY(ino), KEY(change));
}

struct policy *policy_new(const struct publish_parts *parts, const struct record *record)
{
    struct policy *policy =
        NEW(struct policy, parts->journal, parts->store, .nodes = g_hash_table_new(NULL, NULL),
            .changes = g_hash_table_new(NULL, NULL), .trying = SEMAPHORE_INITIALIZER(1));
    FOR_EACH(struct record_node, item, record->nodes)
        g_hash_table_insert(policy->nodes, KEY(item->node.ino), item);
    FOR_EACH(struct event, event, record->events)
        policy_note_change(policy, event->ino, facts_access_change_in(event));
    return policy;
}

void policy_free(struct policy *policy)
{
    g_hash_table_unref(policy->nodes);
    g_hash_table_unref(policy->changes);
    g_free(policy);
}

static GBytes *acl_in(const struct record_node *item)
{
    FOR_EACH(struct xattr, xattr, item->xattrs)
        if (g_str_equal(xattr->name, XATTR_ACL_ACCESS))
            return g_bytes_ref(xattr->value);
    return NULL;
}

/* What nobody knows any more is private. */
struct error *policy_wanted(const struct policy *policy, int64_t ino, const char *path,
                            struct access *access)
{
    struct journal *journal = policy->journal;
    const struct record_node *item = policy_node(policy, ino);
    struct node node = {.uid = getuid(), .gid = getgid()}, known;
    g_autoptr(GBytes) acl = NULL;
    if (item && !item->gone) {
        node = item->node;
        acl = acl_in(item);
    } else {
        journal_enter_briefly(journal);
        node = node_get(journal, ino, &known) ? known : node;
        acl = xattr_get(journal, ino, XATTR_ACL_ACCESS);
        TRY(journal_leave(journal, NULL));
    }
    bool chowned = policy_change(policy, ino) >= CHANGED_OWNER;
    bool found = ino >= FIRST_FOUND_ID && !chowned;
    *access = wanted_access(policy->store, &node, acl, found ? path : NULL);
    /* The store's root belongs to whoever has set the store up, so it is never given away. */
    if (ino == ROOT_INO) {
        access->uid = ACCESS_ANY_ID;
        access->adds_no_writers = false; /* it gets back only what it had */
    }
    /* What is public stays with the group that a setgid directory on the store has given it. */
    if (!chowned && access->gid == getgid() &&
        access_is_public(access, S_ISDIR(node.mode) ? STORE_DIRECTORY : STORE_FILE))
        access->gid = ACCESS_ANY_ID;
    return NULL;
}

void policy_note_open_root(struct policy *policy)
{
    policy->root_stays_open = true;
}

bool policy_root_stays_open(const struct policy *policy)
{
    return policy->root_stays_open;
}

struct error *policy_narrow(const struct policy *policy, const char *path, struct access *access)
{
    struct journal *journal = policy->journal;
    if (!policy->root_stays_open || !*path || path_is_hidden(path))
        return NULL;
    g_autofree char *parent = path_parent(path);
    journal_enter_briefly(journal);
    g_autoptr(place_t) place = place_get(journal, parent);
    if (!*parent || (place && place->ino >= FIRST_FOUND_ID) ||
        tree_resolve(journal, parent) >= FIRST_FOUND_ID)
        access->mode &= S_ISVTX | S_IRWXU;
    return journal_leave(journal, NULL);
}

/* Should the store take modes again one day, a pass makes up for what is skipped now. */
static struct error *find_support(struct policy *policy, bool *unsupported)
{
    struct journal *journal = policy->journal;
    ACQUIRED(&policy->trying);
    bool works = true;
    AUTO_ERROR *unknown = policy->tried ? NULL : access_try(policy->store, &works);
    if (error_is(unknown, ERROR_RETRYABLE))
        return g_steal_pointer(&unknown);
    policy->tried = true;
    *unsupported = policy->unsupported |= !unknown && !works;
    if (unknown || works)
        return NULL;
    journal_enter(journal);
    if (mode_pass_position(journal) != MODE_PASS_BLOCKED)
        log_say(LOG_WARNING, "%s takes no modes, so its own permissions decide who can read there",
                policy->store->name);
    mode_pass_move(journal, MODE_PASS_BLOCKED);
    return journal_leave(journal, NULL);
}

struct error *policy_judge(struct policy *policy, const struct access *access,
                           const struct store_item *item, struct error *outcome)
{
    AUTO_ERROR *refusal = error_ignore(outcome, ERROR_ABSENT);
    if (!refusal || error_is(refusal, ERROR_RETRYABLE))
        return g_steal_pointer(&refusal);
    bool unsupported = !store_has(policy->store, STORE_MIRRORS_MODES);
    if (!unsupported)
        TRY(find_support(policy, &unsupported));
    if (!unsupported && access_is_exceeded(access, item))
        return error_reword(
            error_reclassify(error_copy(refusal), ERROR_PERMANENT),
            "%s. It would stay readable there: close it on the store, or give it to "
            "the user that stagefs is there",
            refusal->message);
    log_error(unsupported ? LOG_INFO : LOG_WARNING, g_steal_pointer(&refusal));
    return NULL;
}

struct error *restrict_or_warn(struct store *store, const char *path, const struct access *access,
                               struct store_item *item)
{
    struct error *error = access_restrict(store, path, access, item);
    if (error_is(error, ERROR_RETRYABLE))
        return error;
    log_error(LOG_WARNING, error_ignore(error, ERROR_ABSENT));
    return NULL;
}
