#include "base/acl.h"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>

typedef struct posix_acl_xattr_header header_t;
typedef struct posix_acl_xattr_entry entry_t;

#define ALL_RIGHTS (ACL_READ | ACL_WRITE | ACL_EXECUTE)
#define NAMED_TAGS (ACL_USER | ACL_GROUP)
#define REQUIRED_TAGS (ACL_USER_OBJ | ACL_GROUP_OBJ | ACL_OTHER)
#define NO_ID UINT32_MAX

struct rule {
    uint32_t tag, rights, id;
};

static size_t rule_count(GBytes *acl)
{
    return (g_bytes_get_size(acl) - sizeof(header_t)) / sizeof(entry_t);
}

static struct rule rule_at(GBytes *acl, size_t index)
{
    entry_t entry;
    memcpy(&entry,
           g_bytes_get_region(acl, sizeof entry, sizeof(header_t) + index * sizeof entry, 1),
           sizeof entry);
    return (struct rule){GUINT16_FROM_LE(entry.e_tag), GUINT16_FROM_LE(entry.e_perm),
                         GUINT32_FROM_LE(entry.e_id)};
}

static GBytes *encode(const struct rule *rules, size_t count)
{
    GByteArray *bytes = g_byte_array_new();
    header_t header = {GUINT32_TO_LE(POSIX_ACL_XATTR_VERSION)};
    g_byte_array_append(bytes, (const guint8 *)&header, sizeof header);
    for (const struct rule *rule = rules; rule < rules + count; rule++) {
        entry_t entry = {GUINT16_TO_LE(rule->tag), GUINT16_TO_LE(rule->rights),
                         GUINT32_TO_LE(rule->id)};
        g_byte_array_append(bytes, (const guint8 *)&entry, sizeof entry);
    }
    return g_byte_array_free_to_bytes(bytes);
}

bool acl_is_name(const char *xattr)
{
    return g_str_equal(xattr, XATTR_ACL_ACCESS) || g_str_equal(xattr, XATTR_ACL_DEFAULT);
}

static bool is_well_framed(GBytes *acl)
{
    header_t header = {GUINT32_TO_LE(POSIX_ACL_XATTR_VERSION)};
    return g_bytes_get_size(acl) % sizeof(entry_t) == sizeof header &&
           memcmp(g_bytes_get_data(acl, NULL), &header, sizeof header) == 0;
}

/* Each tag is one bit, and their values are in the order in which the rules must come. */
static bool may_follow(struct rule rule, uint32_t previous_tag)
{
    if (rule.rights > ALL_RIGHTS || rule.tag > ACL_OTHER || (rule.tag & (rule.tag - 1)))
        return false;
    return rule.tag & NAMED_TAGS ? rule.tag >= previous_tag && rule.id != NO_ID
                                 : rule.tag > previous_tag;
}

bool acl_is_valid(GBytes *acl)
{
    if (!is_well_framed(acl))
        return false;
    uint32_t tags = 0;
    for (size_t i = 0; i < rule_count(acl); i++) {
        if (!may_follow(rule_at(acl, i), i ? rule_at(acl, i - 1).tag : 0))
            return false;
        tags |= rule_at(acl, i).tag;
    }
    return (tags & REQUIRED_TAGS) == REQUIRED_TAGS && ((tags & ACL_MASK) || !(tags & NAMED_TAGS));
}

/* The last rule but one is the mask, or the owning group's where there is no mask. */
uint32_t acl_mode(GBytes *acl)
{
    if (!acl_is_valid(acl))
        return 0700;
    size_t count = rule_count(acl);
    return rule_at(acl, 0).rights << 6 | rule_at(acl, count - 2).rights << 3 |
           rule_at(acl, count - 1).rights;
}

/* The mask makes it more than a mode, so that ls shows it and setfacl -b removes it. */
static GBytes *owner_only(uint32_t rights)
{
    struct rule rules[] = {{ACL_USER_OBJ, rights, NO_ID},
                           {ACL_GROUP_OBJ, 0, NO_ID},
                           {ACL_MASK, 0, NO_ID},
                           {ACL_OTHER, 0, NO_ID}};
    return encode(rules, G_N_ELEMENTS(rules));
}

static GBytes *of_mode(uint32_t mode)
{
    struct rule rules[] = {{ACL_USER_OBJ, mode >> 6 & ALL_RIGHTS, NO_ID},
                           {ACL_GROUP_OBJ, mode >> 3 & ALL_RIGHTS, NO_ID},
                           {ACL_OTHER, mode & ALL_RIGHTS, NO_ID}};
    return encode(rules, G_N_ELEMENTS(rules));
}

GBytes *acl_for_access(GBytes *stored, uint32_t mode)
{
    if (!stored)
        return of_mode(mode);
    if (!acl_is_valid(stored))
        return owner_only(mode >> 6 & ALL_RIGHTS);
    size_t count = rule_count(stored);
    g_autofree struct rule *rules = g_new(struct rule, count);
    for (size_t i = 0; i < count; i++)
        rules[i] = rule_at(stored, i);
    rules[0].rights = mode >> 6 & ALL_RIGHTS;
    rules[count - 2].rights = mode >> 3 & ALL_RIGHTS;
    rules[count - 1].rights = mode & ALL_RIGHTS;
    return encode(rules, count);
}

GBytes *acl_for_default(GBytes *stored)
{
    return acl_is_valid(stored) ? g_bytes_ref(stored) : owner_only(ALL_RIGHTS);
}

/* A named user may be in the owning group or not. A member of a named group who is also in the
 * owning group has the rights of both. */
uint32_t acl_plain_mode(GBytes *stored, uint32_t mode)
{
    if (!stored)
        return mode;
    g_autoptr(GBytes) acl = acl_for_access(stored, mode);
    uint32_t mask = mode >> 3 & ALL_RIGHTS, group = mask, other = ALL_RIGHTS;
    for (size_t i = 0; i < rule_count(acl); i++) {
        struct rule rule = rule_at(acl, i);
        if (rule.tag & (ACL_USER | ACL_GROUP_OBJ))
            group &= rule.rights;
        if (rule.tag & NAMED_TAGS)
            other &= rule.rights & mask;
        if (rule.tag == ACL_OTHER)
            other &= rule.rights;
    }
    return (mode & ~077U) | group << 3 | other;
}

/* One rule must have all the rights. Whoever is in any of its groups does not count as "other". */
bool acl_grants(GBytes *acl, uint32_t gid, struct acl_asker asker, unsigned rights)
{
    uint32_t mode = acl_mode(acl);
    bool is_other = true;
    for (size_t i = 0; i < rule_count(acl); i++) {
        struct rule rule = rule_at(acl, i);
        bool grants = !(rights & ~(rule.rights & mode >> 3));
        if (rule.tag == ACL_USER && rule.id == asker.uid)
            return grants;
        if (!(rule.tag & (ACL_GROUP_OBJ | ACL_GROUP)))
            continue;
        enum membership membership =
            asker.membership(asker.context, rule.tag == ACL_GROUP ? rule.id : gid);
        if (grants && membership == MEMBER)
            return true;
        is_other &= grants || membership == NO_MEMBER;
    }
    return is_other && !(rights & ~mode);
}

GBytes *acl_beyond_mode(GBytes *acl)
{
    return acl && (!acl_is_valid(acl) || rule_count(acl) > 3) ? acl_for_access(acl, 0) : NULL;
}
