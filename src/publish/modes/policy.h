/* Which mode and owners each inode should have on the store as of one record, and what a refusal to
 * give them means.
 *
 * Owns what the record has changed about access, whether the store's root stays open, and whether a
 * trial has shown that the store takes no modes; one thread at a time makes that trial. The
 * publishing thread notes things while no worker runs, and the rest is for any thread. All is
 * called without the journal's lock. */
#pragma once

#include "journal/facts.h"
#include "model/record.h"
#include "publish/parts.h"
#include "store/access.h"

struct policy *policy_new(const struct publish_parts *parts, const struct record *record);
void policy_free(struct policy *policy);

/* The record's line for an inode, or NULL. */
const struct record_node *policy_node(const struct policy *policy, int64_t ino);
enum access_change policy_change(const struct policy *policy, int64_t ino);
bool policy_has_changes(const struct policy *policy);
void policy_note_change(struct policy *policy, int64_t ino, enum access_change change);

/* What an inode should have, if it lies or lay at `path`. */
struct error *policy_wanted(const struct policy *policy, int64_t ino, const char *path,
                            struct access *access);

/* See open_root.h. */
void policy_note_open_root(struct policy *policy);
bool policy_root_stays_open(const struct policy *policy);
/* Takes from `access` what only the root's mode withholds at that path. */
struct error *policy_narrow(const struct policy *policy, const char *path, struct access *access);

/* Takes the outcome of a change to `item`. A refusal remains an error only if it leaves something
 * readable that should not be, on a store that has modes. */
struct error *policy_judge(struct policy *policy, const struct access *access,
                           const struct store_item *item, struct error *outcome);

/* The rest needs no record. */

/* An inode's mode and owner in the store's terms. `acl` is its access ACL or NULL. A found one
 * keeps the owner, the group and the ACL that it has at `found_at`, unless that is NULL. */
struct access wanted_access(const struct store *store, const struct node *node, GBytes *acl,
                            const char *found_at);

/* As access_restrict, where a refusal is only worth a warning. */
struct error *restrict_or_warn(struct store *store, const char *path, const struct access *access,
                               struct store_item *item);

/* The server's umask decides there, as it does for its other clients. */
static inline bool is_left_to_server(const struct store *store, const struct access *access,
                                     enum store_type type)
{
    return !store_has(store, STORE_MIRRORS_MODES) && access_is_public(access, type);
}
