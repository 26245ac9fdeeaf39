/* What is known only in memory about inodes that are in use: how often the kernel has looked each
 * up, who has it open, and the attributes of content that is not sealed yet.
 *
 * The kernel names an inode by an id, which is its number with one exception. The kernel has one
 * page cache for each id, so on a follower, a file that a commit changes gets a new id: its number
 * with a generation in the high bits. The old id leads to an unlinked copy of the inode, and its
 * readers never see a mix of two contents.
 *
 * Any thread may call; the lock is a leaf. */
#pragma once

#include "journal/tree.h"

/* How a regular file is being used. All is 0 for one that is not. */
struct inode_use {
    unsigned holders; /* handles, and seals that are still to come */
    unsigned writers; /* handles that may write */
    bool privileged;  /* it has got a set-id bit or a capability while it was open */

    /* With `unsealed`, these count in place of what the journal has. */
    bool unsealed;
    bool had_content; /* before its draft */
    bool killed;      /* a writer of the draft was */
    bool unborn;      /* it has no other content, and its writer has not finished */
    int64_t size, mtime, ctime;
};

struct inodes;

struct inodes *inodes_new(void);
void inodes_free(struct inodes *inodes);

int64_t inodes_number(struct inodes *inodes, int64_t id);
/* The number that stat shows, which for an old id is not that of the copy. */
int64_t inodes_shown_number(int64_t id);
/* Lays unsealed attributes over the node, and returns its id. */
int64_t inodes_describe(struct inodes *inodes, struct node *node);

void inodes_count_lookup(struct inodes *inodes, int64_t ino);
/* Returns whether that was the last of them. */
bool inodes_forget(struct inodes *inodes, int64_t id, uint64_t lookups);
void inodes_forget_all(struct inodes *inodes);
bool inodes_is_looked_up(struct inodes *inodes, int64_t ino);

/* It has lost its last name behind the kernel's back, so requests by that name may still come. */
void inodes_note_vanished(struct inodes *inodes, int64_t ino);
bool inodes_has_vanished(struct inodes *inodes, int64_t ino);

/* A number for the copy of a file that is about to get a new id. */
int64_t inodes_new_copy_number(struct inodes *inodes);
/* Gives the file a new id, and lets the old one lead to the copy. */
void inodes_renew_id(struct inodes *inodes, int64_t ino, int64_t copy);

struct inode_use inodes_use(struct inodes *inodes, int64_t ino);
void inodes_hold(struct inodes *inodes, int64_t ino, bool writer);
void inodes_let_go(struct inodes *inodes, int64_t ino, bool writer);

static inline bool inode_is_being_changed(struct inode_use use)
{
    return use.unsealed || use.writers > 0;
}

/* The inodes for which that holds, as int64_t. */
GArray *inodes_being_changed(struct inodes *inodes);
/* How many files have unsealed content. */
unsigned inodes_count_unsealed(struct inodes *inodes);

bool inodes_take_loss(struct inodes *inodes, int64_t ino);

/* The rest is for inodes that are held, and does nothing for others. */
void inodes_begin_draft(struct inodes *inodes, const struct node *node);
/* The draft has been changed just now. */
void inodes_note_write(struct inodes *inodes, int64_t ino, int64_t size);
void inodes_note_finished(struct inodes *inodes, int64_t ino);
void inodes_note_mtime(struct inodes *inodes, int64_t ino, int64_t mtime);
void inodes_note_kill(struct inodes *inodes, int64_t ino);
void inodes_note_privileges(struct inodes *inodes, int64_t ino);
/* Its draft has been given up. That is known until somebody takes it, also once it is not held. */
void inodes_note_loss(struct inodes *inodes, int64_t ino);
/* Only for tree_end_draft. Returns whether the inode has a loss. */
bool inodes_end_draft(struct inodes *inodes, int64_t ino);
