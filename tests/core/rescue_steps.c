/* What killed writers have replaced, and `restore --event`. The kills are in file_steps.c. */
#include "base/digest.h"
#include "base/path.h"
#include "tests/core/steps.h"

struct rescue {
    int64_t event, inode;
    const char *path;
    GBytes *data, *leftover;
    bool is_published;
    bool has_ended; /* the content need not be kept any more */
};

static struct rescue rescues[64];
static unsigned count;
static GHashTable *leftovers; /* of all kills, also those in a transaction or before a stop */

#define EACH_RESCUE(item) for (struct rescue *item = rescues; item < rescues + count; item++)

static bool has_hash(GBytes *data, const char *sha256)
{
    return *sha256 &&
           word_is(sha256_of(g_bytes_get_data(data, NULL), g_bytes_get_size(data)).hex, sha256);
}

int64_t rescues_latest(void)
{
    return world_insist((struct call){.verb = DO_RESCUED}, "history cannot be read").number;
}

int64_t rescues_before_kill(const struct open_file *file)
{
    leftovers = leftovers ?: g_hash_table_new(NULL, NULL);
    g_hash_table_add(leftovers, file->visible);
    return rescues_latest();
}

void rescues_expect(const struct open_file *file, int64_t latest)
{
    unsigned stops = world.stops;
    struct answer notice =
        world_insist((struct call){.verb = DO_RESCUED}, "history cannot be read");
    if (stops != world.stops)
        return;
    if (!file->replaced || !model_find_inode(&world.model.tree, file->inode)) {
        REQUIRE(notice.number == latest, "a notice tells of a kill that has replaced nothing");
        return;
    }
    const struct name *name = notice.root ? model_find(&world.model.tree, notice.root + 1) : NULL;
    REQUIRE(notice.number > latest && name && name->inode == file->inode,
            "G2: no notice tells what a killed writer has replaced");
    /* After two kills in a row, it leads to the content from before both. */
    struct rescue new = {notice.number, file->inode, name->path, file->replaced,
                         .leftover = file->visible};
    bool is_right = has_hash(new.data, notice.message);
    EACH_RESCUE(earlier)
    {
        if (is_right || earlier->leftover != file->replaced)
            continue;
        is_right = has_hash(earlier->data, notice.message);
        new.data = earlier->data, new.has_ended = earlier->has_ended;
    }
    /* Content that was found or edited has no hash at first. Then only a restore can tell. */
    bool is_second = g_hash_table_contains(leftovers, file->replaced);
    REQUIRE(is_right || is_second || !*notice.message, "G2: the notice leads to other content");
    new.has_ended |= new.data == new.leftover || (is_second && !is_right);
    if (count < G_N_ELEMENTS(rescues))
        rescues[count++] = new;
}

void rescues_note_published(void)
{
    EACH_RESCUE(rescue)
    rescue->is_published |= !world.may_have_parked;
}

void rescues_note_loss(void)
{
    EACH_RESCUE(rescue)
    rescue->has_ended |= !rescue->is_published;
}

void rescues_note_expiry(void)
{
    EACH_RESCUE(rescue)
    rescue->has_ended = true;
}

/* A file that has the content again may be deleted with it. */
void rescues_note_tree(void)
{
    EACH_RESCUE(rescue)
    {
        const struct name *name = model_find_inode(&world.model.tree, rescue->inode);
        rescue->has_ended |= name && name->data == rescue->data;
    }
}

void rescues_note_restore(void)
{
    EACH_RESCUE(rescue)
    EACH_NAME(name, &world.model.tree)
        rescue->has_ended |= name->data == rescue->data;
}

/* Brings back the oldest content that must still be kept: in place, or as a copy. */
static bool restore_event(char **words)
{
    const struct model_tree *tree = &world.model.tree;
    struct rescue *rescue = rescues;
    while (rescue < rescues + count &&
           (rescue->has_ended || g_hash_table_contains(world.destroyed, rescue->data) ||
            !model_find_inode(tree, rescue->inode)))
        rescue++;
    NEED(rescue < rescues + count);
    const char *to = word_is(words[0], "in-place") ? NULL : word_path(words[0]);
    struct name name = *model_find_inode(tree, rescue->inode);
    const struct name *occupant = model_find(tree, to ?: rescue->path);
    NEED(to ? *to && !occupant && model_is_directory(tree, path_above(to))
            : occupant && occupant->inode == name.inode && !has_drafts(rescue->path));
    NEED(to ||
         (world.model.files[1].inode != name.inode && world.model.files[2].inode != name.inode));
    struct change *before = world_begin();
    before->may_be_refused = world.trouble;
    name.data = rescue->data, name.mtime = 0, name.seal = model_new_number();
    if (to) {
        name.path = to, name.inode = model_new_number();
        model_put(&world.model.tree, name);
    } else {
        model_update(&world.model.tree, name);
    }
    take_command(before, (struct call){DO_RESTORE, rescue->path, to, .number = rescue->event},
                 words[1]);
    return true;
}

const struct step_kind rescue_steps[] = {{"restore-event", 8, "PLACE wait|no-wait", restore_event},
                                         {0}};
