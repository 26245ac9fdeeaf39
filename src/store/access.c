#include "store/access.h"

#include <sys/stat.h>
#include <unistd.h>

#define OTHERS (S_IRWXG | S_IRWXO)

/* What the store's user needs to go on working. A file that it may not write counts as read-only on
 * a Windows share, where it could then not be replaced. */
static unsigned own_rights(enum store_type type)
{
    return type == STORE_DIRECTORY ? S_IRWXU : S_IRUSR | S_IWUSR;
}

static unsigned revealing_rights(enum store_type type)
{
    return type == STORE_DIRECTORY ? 055 : 044;
}

/* Under another group, anybody may be in either class. */
unsigned access_mode_for_any_group(const struct access *access, enum store_type type)
{
    unsigned common = access->mode >> 3 & access->mode & S_IRWXO;
    return (access->mode & ~OTHERS) | common << 3 | common | own_rights(type);
}

bool access_is_public(const struct access *access, enum store_type type)
{
    return !(revealing_rights(type) & ~access->mode);
}

static bool has_id(const struct store_item *item, uint32_t id, int64_t wanted)
{
    return wanted == ACCESS_ANY_ID || (item->has_owner && id == wanted);
}

static uint32_t user_for(const struct access *access, const struct store_item *item)
{
    if (access->uid < 0 || access->uid == item->uid)
        return item->uid;
    return access->adds_no_writers ? geteuid() : access->uid;
}

static bool needs_other_ids(const struct access *access, const struct store_item *item)
{
    return item->has_owner &&
           (item->uid != user_for(access, item) || (access->gid >= 0 && item->gid != access->gid));
}

/* Only root can be asked to give a name to a user of this machine. */
static bool is_with_wrong_user(const struct access *access, const struct store_item *item)
{
    return !has_id(item, item->uid, access->uid) && item->has_owner && item->uid != geteuid();
}

static unsigned mode_for(const struct access *access, const struct store_item *item)
{
    return has_id(item, item->gid, access->gid) ? access->mode | own_rights(item->type)
                                                : access_mode_for_any_group(access, item->type);
}

/* Root needs no bits for what it has given away. */
static unsigned final_mode(const struct access *access, const struct store_item *item)
{
    bool given_away = geteuid() == 0 && access->uid > 0 && item->uid == access->uid;
    unsigned mode = mode_for(access, item);
    if (access->adds_no_writers)
        mode &= item->mode | ~(S_IWGRP | S_IWOTH);
    if (!given_away && !access->keeps_owner_bits)
        return mode;
    return (mode & ~S_IRWXU) | (access->mode & S_IRWXU) | (access->keeps_owner_bits ? S_IRUSR : 0);
}

static bool has_stray_acl(const struct access *access, const struct store_item *item)
{
    return item->has_acl && !access->acl_of;
}

bool access_is_exceeded(const struct access *access, const struct store_item *item)
{
    if (access_is_public(access, item->type))
        return false;
    return !item->has_mode || has_stray_acl(access, item) || is_with_wrong_user(access, item) ||
           (item->mode & ~mode_for(access, item) & revealing_rights(item->type));
}

static struct error *set_mode(struct store *store, const char *key, unsigned mode,
                              const char *acl_of, struct store_item *item)
{
    TRY(store->ops->set_mode(store, key, mode, acl_of));
    item->mode = mode;
    item->has_mode = true;
    item->has_acl &= acl_of != NULL;
    return NULL;
}

struct error *access_restrict(struct store *store, const char *key, const struct access *access,
                              struct store_item *item)
{
    if (!item->has_mode && access_is_public(access, item->type))
        return NULL;
    /* Where a share shows root's files as another user's, it refuses this. */
    if (is_with_wrong_user(access, item))
        TRY(error_ignore(store->ops->set_owner(store, key, geteuid(), item->gid), ERROR_PERMANENT)
                ?: store->ops->stat(store, key, item));
    unsigned allowed = mode_for(access, item), now = item->has_mode ? item->mode : allowed;
    unsigned mode = (now & allowed) | ((now | allowed) & S_ISVTX) | (now & S_IRWXU) |
                    (access->mode & own_rights(item->type));
    if (item->has_mode && mode == now && !has_stray_acl(access, item))
        return NULL;
    return set_mode(store, key, mode, access->acl_of, item);
}

/* A store may refuse the owner and take the group, or ignore both. */
static struct error *try_ids(struct store *store, const char *key, const struct access *access,
                             struct store_item *item)
{
    uint32_t uid = user_for(access, item);
    uint32_t gid = access->gid < 0 ? item->gid : access->gid;
    struct error *error = store->ops->set_owner(store, key, uid, gid);
    if (error_is(error, ERROR_PERMANENT) && uid != item->uid && gid != item->gid) {
        error_free(error);
        error = store->ops->set_owner(store, key, item->uid, gid);
    }
    TRY(error_ignore(error, ERROR_PERMANENT));
    return store->ops->stat(store, key, item);
}

struct error *access_apply(struct store *store, const char *key, const struct access *access,
                           struct store_item *item)
{
    if (needs_other_ids(access, item))
        TRY(try_ids(store, key, access, item));
    bool takes_acl =
        access->acl_of && !g_str_equal(access->acl_of, key) && store_has(store, STORE_LOCAL_OWNERS);
    unsigned mode = final_mode(access, item);
    if (item->has_mode && item->mode == mode && !takes_acl && !has_stray_acl(access, item))
        return NULL;
    return set_mode(store, key, mode, access->acl_of, item);
}

/* Where a store tells no modes, its word that it has set one is all there is. */
static struct error *try_mode(struct store *store, const char *key, unsigned mode, bool *works)
{
    struct store_item item;
    AUTO_ERROR *refusal = store->ops->set_mode(store, key, mode, NULL);
    if (error_is(refusal, ERROR_RETRYABLE))
        return g_steal_pointer(&refusal);
    TRY(store->ops->stat(store, key, &item));
    *works = !refusal && (!item.has_mode || item.mode == mode);
    return NULL;
}

struct error *access_try(struct store *store, bool *works)
{
    g_autofree char *key = store_scratch_key(store, "");
    *works = false;
    if (!store_has(store, STORE_SETS_MODES))
        return NULL;
    struct error *error =
        store_put_text(store, key, "probe", NULL) ?: try_mode(store, key, 0644, works);
    if (!error && *works)
        error = try_mode(store, key, 0600, works);
    error_free(store->ops->remove(store, key));
    return error;
}
