/* A store that wraps any other and fails as told. It is linked into stagefs-faulty in place of
 * store_open.
 *
 * The file $STAGEFS_FAULTS holds one rule, read anew at each call: "ACTION CALL KEY N". It applies
 * to calls of that name whose keys contain KEY, with "*" for any; with N above 0, only to the Nth
 * of them since the rule changed. Each such call adds a line to $STAGEFS_FAULTS.log.
 *
 *   none, fail, refuse, full   the call is not made, unless the action is none
 *   stall                      it waits until the rule changes
 *   lose, die                  it is made, and then its reply is lost or the process is killed
 *   short, flip                an upload loses its last byte, or has its first one changed
 *   wipe                       an append turns what the file had into zeros
 *   fold                       the probe finds that letter case is ignored
 *   ignore                     set_mode does nothing and reports success
 *   hide                       a listing keeps only its first name
 *
 * The call "fsync" is the system's, with a local path as its key. It takes none, fail and stall,
 * and "*" leaves it out. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/scope.h"
#include "store/store.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
struct error *__real_store_open(const struct store_config *config, struct store **store);
struct error *__wrap_store_open(const struct store_config *config, struct store **store);
/* NOLINTEND(bugprone-reserved-identifier) */

static const struct store_ops *real;
static struct store_ops faulty;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local int depth; /* a back end may call itself */

struct rule {
    char action[16], call[16], key[256];
    char nth[16];
};

static struct rule read_rule(void)
{
    struct rule rule = {0};
    g_autofree char *text = NULL;
    if (g_file_get_contents(g_getenv("STAGEFS_FAULTS"), &text, NULL, NULL) &&
        sscanf(text, "%15s %15s %255s %15s", rule.action, rule.call, rule.key, rule.nth) != 4)
        abort();
    return rule;
}

/* The rule if it fires for this call, else an empty one. */
static struct rule consult(const char *call, const char *key, const char *other)
{
    static struct rule current;
    static int64_t count;
    LOCKED(&lock);
    struct rule rule = read_rule();
    count = memcmp(&rule, &current, sizeof rule) == 0 ? count : 0;
    current = rule;
    if (depth > 0 || !(g_str_equal(rule.call, "*") || g_str_equal(rule.call, call)) ||
        !(g_str_equal(rule.key, "*") || strstr(key, rule.key) || strstr(other, rule.key)))
        return (struct rule){0};
    g_autofree char *path = g_strconcat(g_getenv("STAGEFS_FAULTS"), ".log", NULL);
    FILE *log = fopen(path, "ae");
    if (!log || fprintf(log, "%s %s %s\n", call, key, other) < 0 || fclose(log))
        abort();
    int64_t nth = g_ascii_strtoll(rule.nth, NULL, 10);
    /* A refusal lasts for the same call, since a refused rename gets a second try. */
    static char *refused;
    g_autofree char *identity = g_strjoin(" ", call, key, other, NULL);
    if (++count == nth && g_str_equal(rule.action, "refuse")) {
        g_free(refused);
        refused = g_strdup(identity);
    }
    bool again = count > nth && g_str_equal(call, "rename") && g_strcmp0(refused, identity) == 0;
    return count == nth || nth == 0 || again ? rule : (struct rule){0};
}

static bool is(const struct rule *rule, const char *action)
{
    return g_str_equal(rule->action, action);
}

static struct error *before(struct store *store, const struct rule *rule)
{
    for (struct rule now = *rule; is(&now, "stall") && memcmp(&now, rule, sizeof now) == 0;
         now = read_rule()) {
        if (store->cancelled)
            return error_plain(ERROR_INTERRUPTED);
        g_usleep(20000);
    }
    if (is(rule, "fail"))
        return error_new(ERROR_CONNECTION_LOST, "injected: connection reset");
    if (is(rule, "refuse"))
        return error_new(ERROR_DENIED, "injected: 550 not allowed");
    return is(rule, "full") ? error_new(ERROR_STORE_FULL, "injected: 552 quota exceeded") : NULL;
}

static struct error *after(const struct rule *rule, struct error *error)
{
    depth--;
    if (is(rule, "die"))
        raise(SIGKILL);
    if (!is(rule, "lose"))
        return error;
    return error_first(error_new(ERROR_CONNECTION_LOST, "injected: no reply"), error);
}

#define FORWARD(call, key, other, ...)                                                             \
    struct rule rule = consult(#call, key, other);                                                 \
    TRY(before(store, &rule));                                                                     \
    depth++;                                                                                       \
    return after(&rule, real->call(store, ##__VA_ARGS__))

static struct error *f_connect(struct store *store)
{
    FORWARD(connect, "", "");
}

static struct error *f_flush(struct store *store)
{
    FORWARD(flush, "", "");
}

static struct error *f_stat(struct store *store, const char *key, struct store_item *item)
{
    struct rule now = read_rule();
    g_autofree char *lower =
        is(&now, "fold") && strstr(key, "Probe-") ? g_ascii_strdown(key, -1) : NULL;
    FORWARD(stat, key, "", lower ? lower : key, item);
}

static struct error *f_list(struct store *store, const char *key, GPtrArray *entries)
{
    struct rule rule = consult("list", key, "");
    TRY(before(store, &rule));
    depth++;
    struct error *error = real->list(store, key, entries);
    if (is(&rule, "hide") && entries->len > 1)
        g_ptr_array_set_size(entries, 1);
    return after(&rule, error);
}

static struct error *f_get(struct store *store, const char *key, int64_t offset, int64_t size,
                           const struct store_sink *sink, struct store_item *seen)
{
    FORWARD(get, key, "", key, offset, size, sink, seen);
}

static struct error *read_flipped(void *context, void *buffer, size_t size, int64_t offset)
{
    const struct store_source *source = context;
    TRY(source->read(source->context, buffer, size, offset));
    if (offset == 0 && size > 0)
        *(unsigned char *)buffer ^= 1;
    return NULL;
}

static struct error *f_put(struct store *store, const char *key, const struct store_source *source,
                           const struct store_item *expect, struct store_item *stored)
{
    struct rule rule = consult("put", key, "");
    TRY(before(store, &rule));
    struct store_source sent = *source;
    if (is(&rule, "short"))
        sent = (struct store_source){source->read, source->context, MAX(source->size - 1, 0),
                                     NULL,         source->mtime,   NULL};
    if (is(&rule, "flip"))
        sent = (struct store_source){read_flipped,   (void *)source, source->size,
                                     source->sha256, source->mtime,  NULL};
    depth++;
    return after(&rule, real->put(store, key, &sent, expect, stored));
}

static struct error *f_remove(struct store *store, const char *key)
{
    FORWARD(remove, key, "", key);
}

static struct error *f_mkdir(struct store *store, const char *key)
{
    FORWARD(mkdir, key, "", key);
}

static struct error *f_mkdir_with_mode(struct store *store, const char *key, unsigned mode)
{
    struct rule rule = consult("mkdir", key, "");
    TRY(before(store, &rule));
    depth++;
    return after(&rule, real->mkdir_with_mode(store, key, mode));
}

static struct error *f_set_mode(struct store *store, const char *key, unsigned mode,
                                const char *acl_of)
{
    struct rule rule = consult("set_mode", key, "");
    TRY(before(store, &rule));
    depth++;
    return after(&rule, is(&rule, "ignore") ? NULL : real->set_mode(store, key, mode, acl_of));
}

static struct error *f_set_owner(struct store *store, const char *key, uint32_t uid, uint32_t gid)
{
    FORWARD(set_owner, key, "", key, uid, gid);
}

static struct error *f_rmdir(struct store *store, const char *key)
{
    FORWARD(rmdir, key, "", key);
}

static struct error *f_rename(struct store *store, const char *from, const char *to)
{
    FORWARD(rename, from, to, from, to);
}

static struct error *f_rename_new(struct store *store, const char *from, const char *to)
{
    struct rule rule = consult("rename", from, to);
    TRY(before(store, &rule));
    depth++;
    return after(&rule, real->rename_new(store, from, to));
}

static struct error *f_link(struct store *store, const char *from, const char *to)
{
    FORWARD(link, from, to, from, to);
}

static struct error *wipe(struct store *store, const char *key)
{
    struct store_item found;
    TRY(real->stat(store, key, &found));
    g_autofree char *zeros = g_malloc0(found.size);
    struct store_source source = store_source_from_memory(zeros, found.size);
    return real->put(store, key, &source, NULL, NULL);
}

static struct error *f_append(struct store *store, const char *key,
                              const struct store_source *source, struct store_item *stored)
{
    struct rule rule = consult("append", key, "");
    TRY(before(store, &rule));
    depth++;
    struct error *error = is(&rule, "wipe") ? wipe(store, key) : NULL;
    return after(&rule, error ?: real->append(store, key, source, stored));
}

static struct error *f_set_time(struct store *store, const char *key, int64_t mtime)
{
    FORWARD(set_time, key, "", key, mtime);
}

static struct error *f_copy(struct store *store, const struct store_range *from, const char *to,
                            const struct store_item *expect, struct store_item *stored)
{
    FORWARD(copy, from->key, to, from, to, expect, stored);
}

static struct error *f_remove_many(struct store *store, const char *const *keys, size_t count,
                                   struct error **refusals)
{
    FORWARD(remove_many, keys[0], "", keys, count, refusals);
}

static struct error *f_upload_begin(struct store *store, const char *key, int64_t mtime, char **id)
{
    FORWARD(upload_begin, key, "", key, mtime, id);
}

static struct error *f_upload_part(struct store *store, const struct store_upload *upload,
                                   unsigned number, const struct store_source *source,
                                   const struct store_range *range, struct stamp *tag)
{
    FORWARD(upload_part, upload->key, range ? "copied" : "sent", upload, number, source, range,
            tag);
}

static struct error *f_upload_finish(struct store *store, const struct store_upload *upload,
                                     const struct stamp *tags, unsigned count,
                                     const struct store_item *expect, struct store_item *stored)
{
    FORWARD(upload_finish, upload->key, "", upload, tags, count, expect, stored);
}

static struct error *f_upload_abort(struct store *store, const struct store_upload *upload)
{
    FORWARD(upload_abort, upload->key, "", upload);
}

int fsync(int fd)
{
    struct rule rule = read_rule();
    if (!g_str_equal(rule.call, "fsync"))
        return (int)syscall(SYS_fsync, fd);
    g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);
    g_autofree char *path = g_file_read_link(link, NULL);
    int outer = depth;
    depth = 0;
    rule = consult("fsync", path ?: "", "");
    depth = outer;
    for (struct rule now = rule; is(&now, "stall"); now = read_rule())
        g_usleep(20000);
    errno = EIO;
    return is(&rule, "fail") ? -1 : (int)syscall(SYS_fsync, fd);
}

#define WRAP(call) faulty.call = real->call ? f_##call : NULL

struct error *__wrap_store_open(const struct store_config *config, struct store **store)
{
    TRY(__real_store_open(config, store));
    real = (*store)->ops;
    faulty = *real;
    WRAP(connect), WRAP(flush), WRAP(stat), WRAP(list), WRAP(get), WRAP(put), WRAP(remove);
    WRAP(mkdir), WRAP(rmdir), WRAP(rename), WRAP(append), WRAP(set_time), WRAP(copy),
        WRAP(remove_many);
    WRAP(mkdir_with_mode), WRAP(set_mode), WRAP(set_owner);
    WRAP(rename_new), WRAP(link);
    WRAP(upload_begin), WRAP(upload_part), WRAP(upload_finish), WRAP(upload_abort);
    (*store)->ops = &faulty;
    return NULL;
}
