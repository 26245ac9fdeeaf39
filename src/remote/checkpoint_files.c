#include "remote/checkpoint_files.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/statvfs.h>

#include "base/compress.h"
#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"
#include "journal/facts.h"
#include "remote/records.h"

#define LARGEST_PACKED (4 * GIB)
#define LARGEST_UNPACKED (64 * GIB)

char *checkpoint_key(const struct checkpoint_name *name)
{
    g_autofree char *text = checkpoint_name_text(name);
    return path_join(CHECKPOINTS, text);
}

static int by_commit(const void *a, const void *b)
{
    const struct checkpoint_name *first = a, *second = b;
    return (first->commit > second->commit) - (first->commit < second->commit);
}

struct error *checkpoints_list(struct store *store, GArray **names)
{
    g_autoptr(GPtrArray) entries = NULL;
    struct checkpoint_name name;
    *names = g_array_new(FALSE, FALSE, sizeof name);
    TRY(error_ignore(store_list(store, CHECKPOINTS, &entries), ERROR_ABSENT));
    for (unsigned i = 0; entries && i < entries->len; i++)
        if (checkpoint_name_parse(((struct store_entry *)entries->pdata[i])->name, &name))
            g_array_append_val(*names, name);
    g_array_sort(*names, by_commit);
    return NULL;
}

/* It has no name, so that no crash leaves it behind. */
static struct error *open_nameless(const char *beside, int *fd)
{
    g_autofree char *path = g_strconcat(beside, ".zst", NULL);
    *fd = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return *fd < 0 || unlink(path) ? error_system(errno, "%s", path) : NULL;
}

struct packed {
    struct store *store;
    int fd;
    int64_t size;
};

static struct error *read_packed(void *context, void *buffer, size_t size, int64_t offset)
{
    const struct packed *packed = context;
    pace_wait(&packed->store->uploads, (int64_t)size, &packed->store->cancelled);
    return io_read_at(packed->fd, buffer, size, offset);
}

static struct error *write_packed(void *context, const void *data, size_t size)
{
    struct packed *packed = context;
    packed->size += (int64_t)size;
    return packed->size > LARGEST_PACKED
               ? error_new(ERROR_DAMAGED, "it is larger than the limit of 4 GiB")
               : io_write_at(packed->fd, data, size, packed->size - (int64_t)size);
}

static struct error *hash_file(int fd, struct sha256 *hash)
{
    lseek(fd, 0, SEEK_SET);
    struct error *error = io_copy(fd, -1, hash);
    lseek(fd, 0, SEEK_SET);
    return error;
}

/* Records are pruned on the strength of a base, so that is read back whatever the store. */
static struct error *check_arrival(struct store *store, const char *key,
                                   const struct checkpoint_name *name)
{
    if (!name->is_base && store_guards_uploads(store))
        return NULL;
    AUTO_ERROR *error = read_back(store, key, name->sha256);
    if (!error_is(error, ERROR_DAMAGED))
        return g_steal_pointer(&error);
    error_free(store->ops->remove(store, key));
    return error_new(ERROR_RETRYABLE, "the store has not kept %s as it was sent", key);
}

static struct error *put_whole(struct store *store, const struct store_source *source,
                               const char *scratch, const struct checkpoint_name *name)
{
    g_autofree char *key = checkpoint_key(name);
    bool renames = store_has(store, STORE_DIRECTORIES);
    TRY(put_hidden(store, renames ? scratch : key, source, &(struct store_item){0}));
    TRY(check_arrival(store, renames ? scratch : key, name));
    if (!renames)
        return NULL;
    TRY(error_ignore(store->ops->mkdir(store, CHECKPOINTS), ERROR_CONFLICT));
    TRY(store_flush(store));
    TRY(error_ignore(store->ops->rename(store, scratch, key), ERROR_CONFLICT));
    return store_flush(store);
}

struct error *checkpoint_upload(struct store *store, const char *path, const char *scratch,
                                struct checkpoint_name *name)
{
    AUTO_CLOSE int plain = open(path, O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int fd = -1;
    struct sha256 hash;
    if (plain < 0 || unlink(path))
        return error_system(errno, "%s", path);
    TRY(open_nameless(path, &fd));
    TRY(compress_file(plain, fd, &store->cancelled));
    struct packed packed = {store, fd, lseek(fd, 0, SEEK_END)};
    if (packed.size > LARGEST_PACKED)
        return error_new(ERROR_TOO_LARGE,
                         "it is larger than the limit of 4 GiB: prune with stagefs gc --history");
    TRY(hash_file(fd, &hash));
    g_strlcpy(name->sha256, hash.hex, sizeof name->sha256);
    return put_whole(
        store,
        &(struct store_source){
            .read = read_packed, .context = &packed, .size = packed.size, .sha256 = hash.hex},
        scratch, name);
}

static struct error *get_packed(struct log_source source, const char *key, const char *beside,
                                int *fd)
{
    struct store *store = source.store;
    if ((*fd = stash_get_file(source.stash, key)) >= 0)
        return NULL;
    TRY(open_nameless(beside, fd));
    return store->ops->get(store, key, 0, -1,
                           &(struct store_sink){write_packed, &(struct packed){store, *fd, 0}},
                           NULL);
}

static struct error *download(struct log_source source, const struct checkpoint_name *name,
                              const char *path)
{
    g_autofree char *key = checkpoint_key(name);
    AUTO_CLOSE int fd = -1;
    AUTO_CLOSE int plain = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    struct statvfs disk;
    struct sha256 hash;
    if (plain < 0 || fstatvfs(plain, &disk))
        return error_system(errno, "%s", path);
    TRY(get_packed(source, key, path, &fd));
    TRY(hash_file(fd, &hash));
    if (!g_str_equal(hash.hex, name->sha256))
        return error_new(ERROR_DAMAGED, "it does not match the SHA-256 in its name");
    stash_put_file(source.stash, key, fd);
    return expand_file(fd, plain,
                       MIN(LARGEST_UNPACKED, (int64_t)(disk.f_bavail * disk.f_frsize) / 2));
}

static struct error *load(struct log_source source, struct journal *journal,
                          const struct checkpoint_name *name)
{
    g_autofree char *path = g_build_filename(journal_directory(journal), "checkpoint", NULL);
    struct error *error = download(source, name, path);
    journal_enter(journal);
    error = journal_leave(journal, error ? error : checkpoint_import(journal, path, name->commit));
    unlink(path);
    return error;
}

struct error *checkpoint_load(struct log_source source, struct journal *journal,
                              const struct checkpoint_name *name)
{
    g_autofree char *key = checkpoint_key(name);
    return records_blame(source.store, key, load(source, journal, name));
}

/* A base counts only once the records before it are going: until then its pruning may not be
 * recorded. So the oldest start from which the records go on is the right one. */
static struct error *find_base(struct store *store, const GArray *names,
                               struct checkpoint_name *base)
{
    bool goes_on = true;
    *base = (struct checkpoint_name){0};
    if (names->len > 0)
        TRY(records_has(store, 1, &goes_on));
    for (unsigned i = 0; i < names->len && !goes_on; i++) {
        const struct checkpoint_name *name = &g_array_index(names, struct checkpoint_name, i);
        if (name->is_base)
            TRY(records_has(store, name->commit + 1, &goes_on));
        if (goes_on)
            *base = *name;
    }
    return NULL;
}

struct error *checkpoint_find_base(struct store *store, struct checkpoint_name *base)
{
    g_autoptr(GArray) names = NULL;
    TRY(checkpoints_list(store, &names));
    return find_base(store, names, base);
}

/* A mount builds on what it loads, so that must be as much a part of the chain as any record. */
static struct error *check_announced(struct log_source source, const struct checkpoint_name *name)
{
    struct checkpoint_name found;
    source.is_read_again = true;
    g_autoptr(log_reader_t) reader = log_reader_new(source, 0);
    for (int64_t number = name->commit + 1;; number++) {
        AUTO_LOG_ENTRY entry = {0};
        TRY(log_reader_take(reader, number, &entry));
        if (!entry.record)
            return error_new(ERROR_DAMAGED, "no record has announced it");
        FOR_EACH(struct event, event, entry.record->events)
            if (facts_checkpoint_in(event, &found) && found.commit == name->commit &&
                found.is_base == name->is_base && g_str_equal(found.sha256, name->sha256))
                return NULL;
    }
}

struct error *checkpoint_load_newest(struct log_source source, struct journal *journal,
                                     int64_t commit)
{
    struct store *store = source.store;
    g_autoptr(GArray) names = NULL;
    struct checkpoint_name base;
    TRY(checkpoints_list(store, &names));
    for (unsigned i = names->len; i-- > 0;) {
        const struct checkpoint_name *name = &g_array_index(names, struct checkpoint_name, i);
        if (name->is_base || name->commit > commit)
            continue;
        struct error *error = check_announced(source, name) ?: load(source, journal, name);
        if (!error_is(error, ERROR_DAMAGED) && !error_is(error, ERROR_ABSENT))
            return error;
        g_autofree char *key = checkpoint_key(name);
        log_error(LOG_WARNING, error_wrap(error, "going on without the checkpoint %s", key));
    }
    TRY(find_base(store, names, &base));
    if (!base.commit)
        return NULL;
    g_autofree char *key = checkpoint_key(&base);
    TRY(records_blame(store, key, check_announced(source, &base)));
    return checkpoint_load(source, journal, &base);
}
