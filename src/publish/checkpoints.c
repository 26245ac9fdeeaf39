/* The writer's side of checkpoints: making them beside its commits, and deleting what they have
 * made unnecessary. Nothing is deleted before a finished commit has announced its replacement. */
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "publish/internal.h"
#include "remote/checkpoint_files.h"

#define PAUSE_AFTER_FAILURE (3600 * SECOND)

struct making {
    struct publisher *publisher;
    struct export *export;
    struct checkpoint_name name;
    char *path, *scratch;
    struct error *failure; /* of its beginning */
};

/* The journal needs the disk more. */
static struct error *check_room(const struct journal *journal)
{
    g_autofree char *path = g_build_filename(journal_directory(journal), "journal.db", NULL);
    struct stat file;
    struct statvfs disk;
    if (stat(path, &file) || statvfs(path, &disk))
        return error_system(errno, "%s", path);
    if ((int64_t)(disk.f_bavail * disk.f_frsize) > 2 * file.st_size + 64 * MIB)
        return NULL;
    return error_new(ERROR_STORE_FULL, "the disk of %s needs room for twice that file", path);
}

/* With the locks of both journals, which may be one. */
static struct error *begin(struct publisher *publisher, struct journal *source, bool is_base,
                           struct making *making)
{
    struct record_head head;
    record_head_get(source, 0, &head);
    *making = (struct making){
        .publisher = publisher,
        .name = {.commit = head.number, .is_base = is_base},
        .path = g_build_filename(journal_directory(source), "checkpoint", NULL),
        .scratch = g_strdup_printf(STORE_STAGE "/%s-checkpoint", publisher->writer)};
    publisher->checkpointing = true;
    unlink(making->path);
    TRY(journal_commit(source, check_room(source)));
    return export_begin(source, making->path, is_base, &making->export);
}

static struct error *finish(struct making *making, struct error *error)
{
    struct publisher *publisher = making->publisher;
    error = error ? error : export_finish(making->export, &publisher->store->cancelled);
    error = error ? error : publisher_confirm_volume(publisher, false);
    error = error
                ? error
                : checkpoint_upload(publisher->store, making->path, making->scratch, &making->name);
    unlink(making->path);
    g_free(making->path);
    g_free(making->scratch);
    journal_enter(publisher->journal);
    if (!error)
        checkpoint_announce(publisher->journal, &making->name);
    publisher->checkpointing = false;
    publisher->next_checkpoint = error ? clock_steady() + PAUSE_AFTER_FAILURE : 0;
    pthread_cond_broadcast(&publisher->answered);
    return error_wrap(journal_leave(publisher->journal, error), "write a checkpoint");
}

static void *finish_in_background(void *argument)
{
    g_autofree struct making *making = argument;
    setpriority(PRIO_PROCESS, gettid(), 19);
    struct error *error = finish(making, making->failure);
    log_error(making->publisher->store->cancelled ? LOG_DEBUG : LOG_WARNING, error);
    return NULL;
}

void checkpoint_join(struct publisher *publisher)
{
    if (publisher->has_checkpointer)
        pthread_join(publisher->checkpointer, NULL);
    publisher->has_checkpointer = false;
}

void checkpoint_if_due(struct publisher *publisher)
{
    struct journal *journal = publisher->journal;
    if (publisher->checkpointing || clock_steady() < publisher->next_checkpoint ||
        !checkpoint_is_due(journal) || !checkpoint_is_possible(journal))
        return;
    checkpoint_join(publisher);
    struct making *making = g_new(struct making, 1);
    struct error *error = begin(publisher, journal, false, making);
    making->failure = error;
    publisher->checkpointer = thread_start(finish_in_background, making);
    publisher->has_checkpointer = true;
}

struct error *publisher_write_checkpoint(struct publisher *publisher, struct journal *source,
                                         int64_t base)
{
    struct journal *journal = publisher->journal;
    struct making making;
    struct record_head head;
    journal_enter(journal);
    while (publisher->checkpointing)
        journal_wait(journal, &publisher->answered, NEVER);
    record_head_get(journal, 0, &head);
    if (source == journal && (!checkpoint_is_possible(journal) || (base && base != head.number)))
        return journal_leave(
            journal, error_new(ERROR_UNPUBLISHED,
                               "a checkpoint needs a moment at which everything is on the store"));
    if (source != journal)
        journal_enter(source);
    struct error *error = begin(publisher, source, base > 0, &making);
    if (source != journal)
        error = journal_leave(source, error);
    error_free(journal_leave(journal, NULL));
    return finish(&making, error);
}

/* Those that are being made or are not announced yet are newer than all that are. */
static bool is_superseded(const struct checkpoint_name *name, const struct checkpoint_name *base,
                          const GArray *announced)
{
    const struct checkpoint_name *newest =
        &g_array_index(announced, struct checkpoint_name, announced->len - 1);
    if (name->is_base)
        return name->commit < base->commit;
    if (!newest->is_base)
        return name->commit < newest->commit;
    /* It holds history that has been pruned. */
    for (unsigned i = 0; i < announced->len; i++)
        if (g_str_equal(g_array_index(announced, struct checkpoint_name, i).sha256, name->sha256))
            return true;
    return name->commit <= base->commit;
}

static struct error *remove_superseded(struct store *store, const struct checkpoint_name *base,
                                       const GArray *announced)
{
    g_autoptr(GArray) names = NULL;
    TRY(checkpoints_list(store, &names));
    for (unsigned i = 0; i < names->len; i++) {
        const struct checkpoint_name *name = &g_array_index(names, struct checkpoint_name, i);
        g_autofree char *key = checkpoint_key(name);
        if (is_superseded(name, base, announced))
            TRY(error_ignore(store->ops->remove(store, key), ERROR_ABSENT));
    }
    return store_flush(store);
}

struct error *sweep_history(struct publisher *publisher)
{
    struct journal *journal = publisher->journal;
    struct record_head head;
    journal_enter(journal);
    record_head_get(journal, 0, &head);
    g_autoptr(GArray) announced =
        checkpoints_announced(journal, 0, head.state == RECORD_DONE ? head.last_event : 0);
    struct checkpoint_name base = checkpoint_base(journal);
    bool pruned = setting_number(journal, "pruned") >= base.commit;
    history_follow_pruning(journal);
    TRY(journal_leave(journal, NULL));
    if (announced->len == 0)
        return NULL;
    /* After a power cut, the journal must not look for a record that is gone. */
    TRY(content_flush(publisher->content));
    TRY(store_flush(publisher->store));
    TRY(remove_superseded(publisher->store, &base, announced));
    if (pruned)
        return NULL;
    while (clock_boot() < publisher->prune_after && !publisher->store->cancelled)
        g_usleep(50000);
    TRY(records_prune(publisher->store, publisher->workers, base.commit));
    journal_enter(journal);
    setting_set_number(journal, "pruned", base.commit);
    return journal_leave(journal, NULL);
}
