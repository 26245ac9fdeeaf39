/* Keeps what lies on the store no more open than it is on the mount.
 *
 * Nobody else can enter .stagefs, so content is private until it gets its name. Around that, a
 * commit closes what its record has closed before any step runs, gives each new file and directory
 * its mode before anything can be read there, and opens what its record has opened after the last
 * step. All of it follows from the record and can be run again, so it needs no steps of its own.
 *
 * The publishing thread and its workers call, without the journal's lock. */
#pragma once

#include "journal/record.h"
#include "store/access.h"

struct attempt;
struct modes;
struct publisher;
struct run;

/* wanted_access.c. What an inode should have on the store. `acl` is its access ACL or NULL. A found
 * one keeps the owner, the group and the ACL that it has at `found_at`, unless that is NULL. */
struct access wanted_access(const struct store *store, const struct node *node, GBytes *acl,
                            const char *found_at);
/* The store's root belongs to whoever has set the store up, so it is never given away. */
struct access wanted_root_access(const struct store *store, const struct node *node, GBytes *acl);

/* modes.c. `fresh` is as for execute. */
struct modes *modes_new(const struct run *run, bool fresh);
void modes_free(struct modes *modes);
struct error *modes_close(struct modes *modes);
struct error *modes_open(struct modes *modes);

/* Before a step moves or keeps its source, which must be there. An error is the step's. */
struct error *modes_prepare_step(struct modes *modes, const struct attempt *attempt);
/* As mkdir for a step's target, and what follows once a directory is there, whoever has made it. */
struct error *modes_mkdir(struct modes *modes, const struct attempt *attempt);
struct error *modes_finish_mkdir(struct modes *modes, const struct attempt *attempt, bool made);
/* As store_make_path, for directories that have vanished from the store. */
struct error *modes_make_path(struct modes *modes, const char *path);

/* mode_pass.c. Closes .stagefs. If that was open, the rest of the store may be too, as after an
 * older release or a copy without modes, and a pass over all directories becomes due. */
struct error *mode_pass_begin(struct publisher *publisher);
/* Works on a pass that is due for a little while. */
struct error *mode_pass_continue(struct publisher *publisher);
