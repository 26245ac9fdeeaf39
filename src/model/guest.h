/* A user who is neither root nor the mount's owner, as the kernel has described them for one
 * request. Their commands are held to the files' modes: see tree/permissions.h. */
#pragma once

#include <glib.h>
#include <stdint.h>

struct guest {
    uint32_t uid, gid;
    GArray *groups; /* the supplementary ones, as uint32_t; NULL if they are unknown */
    /* Sets of inodes: the directories that the kernel has let them reach, and those that it has let
     * them reach on a mount that is not read-only. Their ways begin there. */
    GHashTable *visible, *writable;
};

/* What a key or a lock is called, so that each guest has names of their own. NULL stays NULL. */
static inline char *guest_own_name(const struct guest *guest, const char *name)
{
    return guest && name ? g_strdup_printf("user %u: %s", guest->uid, name) : g_strdup(name);
}
