#include "fs/pending.h"

#include "fs/losses.h"
#include "journal/notices.h"
#include "journal/rescues.h"

static const struct pending_seal *seal_at(const GArray *seals, unsigned index)
{
    return &g_array_index(seals, struct pending_seal, index);
}

/* After a start, only the journal knows them. */
static void take_attributes(const struct fs *fs, struct pending_seal *seal)
{
    struct inode_use use = inodes_use(fs->inodes, seal->ino);
    if (!use.unsealed)
        return;
    seal->mtime = use.mtime;
    seal->ctime = use.ctime;
    seal->killed = use.killed;
}

void pending_add(const struct fs *fs, struct pending_seal *seal)
{
    take_attributes(fs, seal);
    pending_seal_add(fs->journal, seal);
}

void pending_apply(const struct fs *fs, struct pending_seal seal, struct node *node)
{
    take_attributes(fs, &seal);
    node->version = seal.version;
    node->size = seal.size;
    node->mtime = seal.mtime;
    node->ctime = MAX(node->ctime, seal.ctime);
    node_save(fs->journal, node);
    g_autofree char *path = event_path_of(fs->journal, node->ino);
    emit(fs->journal, &seal.author, node,
         (struct event){
             .op = "write", .path = path, .detail = seal.killed ? WRITE_OF_KILLED : NULL});
    if (seal.killed)
        replaced_note_leftover(fs->journal, node->ino, node->version);
}

void pending_report(const struct fs *fs, int64_t ino, bool lost, const char *detail)
{
    struct node node;
    g_autofree char *path = tree_path(fs->journal, ino);
    if (!path || !node_get(fs->journal, ino, &node))
        return;
    const char *hold =
        lost ? "markers above it fail until it is written again, or touched and deleted: " : "";
    notice_add(fs->journal, lost ? "lost" : "set-aside", 0, path, "%s%s", hold, detail);
    if (lost)
        losses_add(fs, ino);
    if (node_is_unborn(&node))
        tree_unlink_all(fs->journal, ino);
}

static struct error *set_aside(const struct fs *fs, const struct pending_seal *seal, bool lost,
                               const char *cause)
{
    g_autofree char *where = NULL;
    journal_enter(fs->journal);
    g_autofree char *path = tree_path(fs->journal, seal->ino);
    TRY(journal_leave(fs->journal, NULL));
    if (path)
        TRY(content_set_aside_layer(fs->content, seal->version, path, &where));
    g_autofree char *detail =
        g_strconcat(cause, where ? "; its bytes are at their offsets in " : NULL, where, NULL);
    journal_enter(fs->journal);
    pending_report(fs, seal->ino, lost, detail);
    pending_seal_delete(fs->journal, seal);
    return journal_leave(fs->journal, NULL);
}

static struct error *apply_all(const struct fs *fs, const GArray *seals, unsigned end,
                               unsigned *ended)
{
    journal_enter_briefly(fs->journal);
    for (unsigned i = *ended; i < end; i++) {
        struct node node;
        if (node_get(fs->journal, seal_at(seals, i)->ino, &node))
            pending_apply(fs, *seal_at(seals, i), &node);
        pending_seal_delete(fs->journal, seal_at(seals, i));
    }
    TRY(journal_leave(fs->journal, NULL));
    *ended = end;
    return NULL;
}

static struct error *conclude(const struct fs *fs, const GArray *seals, struct error **failures,
                              unsigned *ended)
{
    for (unsigned i = 0; i < seals->len; i++) {
        failures[i] = failures[i] ?: losses_check_file(fs, seal_at(seals, i)->ino);
        if (!failures[i])
            continue;
        if (error_is(failures[i], ERROR_RETRYABLE))
            return g_steal_pointer(&failures[i]);
        TRY(apply_all(fs, seals, i, ended));
        TRY(set_aside(fs, seal_at(seals, i), true, failures[i]->message));
        inodes_note_loss(fs->inodes, seal_at(seals, i)->ino);
        *ended = i + 1;
    }
    return apply_all(fs, seals, seals->len, ended);
}

struct error *pending_finish(const struct fs *fs, const GArray *seals, unsigned *ended)
{
    g_autofree int64_t *versions = g_new(int64_t, seals->len);
    g_autofree struct error **failures = g_new0(struct error *, seals->len);
    for (unsigned i = 0; i < seals->len; i++)
        versions[i] = seal_at(seals, i)->on_disk ? 0 : seal_at(seals, i)->version;
    content_flush_versions(fs->content, versions, seals->len, failures);
    *ended = 0;
    struct error *error = conclude(fs, seals, failures, ended);
    for (unsigned i = 0; i < seals->len; i++)
        error_free(failures[i]);
    return error;
}

/* What was closed after a file that did not arrive must go too, or the tree would be no prefix.
 * The last goes first, so that another crash leaves the torn one to stop the rest again. */
struct error *pending_recover(const struct fs *fs)
{
    journal_enter(fs->journal);
    g_autoptr(GArray) seals = pending_seals(fs->journal);
    TRY(journal_leave(fs->journal, NULL));
    unsigned whole = 0, ended;
    for (bool arrived = true; arrived && whole < seals->len; whole += arrived)
        TRY(content_check_arrival(fs->content, seal_at(seals, whole)->version, &arrived));
    for (unsigned i = seals->len; i-- > whole;)
        TRY(set_aside(fs, seal_at(seals, i), false,
                      "the machine stopped before its last write was on the disk"));
    g_array_set_size(seals, whole);
    return whole ? pending_finish(fs, seals, &ended) : NULL;
}
