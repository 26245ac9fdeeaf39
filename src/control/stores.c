#include "control/stores.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/log.h"
#include "base/scope.h"
#include "control/client.h"
#include "control/door.h"
#include "control/location.h"
#include "ops/job.h"
#include "volume/volume.h"

/* For a daemon that is starting or stopping. */
#define LONGEST_WAIT (300 * SECOND)
/* For giving up the claim. The program of run or inbox may have used up the time of --timeout. */
#define LEAST_TIME_TO_END (5 * SECOND)

struct reached {
    char *label, *store, *state;
    char *typed_in; /* the working directory to which its settings are relative */
    struct config config;
    char *served;            /* the directory of the daemon that is attended, or NULL */
    struct channel presence; /* keeps that daemon running */
    pid_t attendant;         /* the process that has opened it */
    pid_t started;           /* the daemon, if it is that process's child */
    char *daemon;            /* its name, if it has a mount */
};

static struct error *load_settings(const struct stores *stores, const char *label,
                                   struct config *config)
{
    g_autofree char *source = *label ? g_strconcat(label, ":", NULL) : g_strdup(stores->given);
    return source ? config_load(config, source, (const char *[]){stores->options, NULL})
                  : error_new(ERROR_RETRYABLE, "it was begun with --store: give that again");
}

static void reached_free(void *pointer)
{
    g_autofree struct reached *volume = pointer;
    if (volume->attendant == getpid())
        channel_close(&volume->presence);
    config_clear(&volume->config);
    g_free(volume->daemon);
    g_free(volume->label);
    g_free(volume->store);
    g_free(volume->state);
    g_free(volume->typed_in);
    g_free(volume->served);
}

static struct error *find(struct stores *stores, const char *label, struct reached **found)
{
    stores->reached = stores->reached ?: g_ptr_array_new_with_free_func(reached_free);
    FOR_EACH(struct reached, volume, stores->reached)
        if (g_str_equal((*found = volume)->label, label))
            return NULL;
    *found = NEW(struct reached, g_strdup(label), .typed_in = g_get_current_dir(),
                 .config = config_default());
    struct error *error =
        load_settings(stores, label, &(*found)->config)
            ?: volume_identify(&(*found)->config, &(*found)->store, &(*found)->state);
    if (error)
        reached_free(*found);
    else
        g_ptr_array_add(stores->reached, *found);
    return error;
}

struct error *stores_describe(struct stores *stores, const char *label, struct store_facts *facts)
{
    struct reached *volume = NULL;
    TRY(find(stores, label, &volume));
    *facts = (struct store_facts){&volume->config, volume->state, volume->daemon ?: volume->state};
    return NULL;
}

static void pass_on(int messages)
{
    char bytes[4096];
    for (ssize_t size; messages >= 0 && (size = read(messages, bytes, sizeof bytes)) > 0;)
        fwrite(bytes, 1, size, stderr);
}

/* `messages` has what a daemon says while it starts, or is -1. */
static bool await_message(const struct channel *channel, int messages, int64_t deadline)
{
    for (;;) {
        bool has_come = channel_has_input(channel, 100);
        pass_on(messages);
        if (has_come || clock_steady() >= deadline)
            return has_come;
    }
}

static bool has_text(json_t *object, const char *key, const char *expected)
{
    g_autofree char *text = text_in(object, key);
    return g_strcmp0(text, expected) == 0;
}

/* Takes the channel over if it succeeds. `messages` is -1 for a daemon that was running. */
static struct error *attend(struct reached *volume, const char *directory, int64_t deadline,
                            int messages, struct channel *channel)
{
    struct client quiet = client_new();
    json_auto_t *facts = NULL;
    json_t *request = put_packed(request_new("attend"), "{sb}", "joins", messages < 0);
    TRY(error_ignore(channel_send(channel, request), ERROR_DISCONNECTED));
    if (!await_message(channel, messages, deadline))
        return error_new(ERROR_TIMED_OUT, "the time is up, and %s is not open yet", volume->store);
    TRY(client_exchange(&quiet, channel, NULL, &facts));
    if (!has_text(facts, "store", volume->store) ||
        !has_text(facts, "endpoint", volume->config.store.endpoint))
        return error_new(ERROR_IN_USE,
                         "the daemon that has the state directory %s serves another store: choose "
                         "another directory with -o state=DIR",
                         directory);
    g_free(volume->daemon);
    g_free(volume->served);
    volume->daemon = text_in(facts, "daemon");
    volume->served = g_strdup(directory);
    volume->attendant = getpid();
    volume->presence = *channel;
    *channel = (struct channel){.fd = -1};
    return NULL;
}

/* Gives ERROR_NOT_MOUNTED if there is none. One that is stopping is waited for. */
static struct error *attend_running(const struct stores *stores, struct reached *volume,
                                    const char *directory)
{
    int64_t deadline = MIN(stores->deadline, clock_steady() + LONGEST_WAIT);
    while (door_has_daemon(directory)) {
        AUTO_CHANNEL channel = {.fd = -1};
        AUTO_ERROR *error = door_knock(directory, deadline, &channel)
                                ?: attend(volume, directory, deadline, -1, &channel);
        if (!error_is(error, ERROR_RETRYABLE) || clock_steady() >= deadline)
            return g_steal_pointer(&error);
        clock_sleep(10 * MILLISECOND);
    }
    return error_new(ERROR_NOT_MOUNTED, "no daemon is running for %s", volume->store);
}

/* In a session of its own, Ctrl-C does not keep it from giving up its claim. It gets none of
 * the command's streams, since whoever reads those waits for all who hold them. */
static struct error *spawn(const struct stores *stores, struct reached *volume, bool reads, int *fd,
                           int *messages)
{
    g_autofree char *name = g_strconcat(volume->label, ":", NULL);
    const char *words[] = {UNMOUNTED_DAEMON,
                           "--",
                           reads ? "reader" : "writer",
                           *volume->label ? name : stores->given,
                           stores->options ?: "",
                           NULL};
    int ends[2], output[2];
    if (pipe2(output, O_CLOEXEC | O_NONBLOCK))
        return error_system(errno, "start a daemon");
    AUTO_CLOSE int their_output = output[1];
    *messages = output[0];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return error_system(errno, "start a daemon");
    AUTO_CLOSE int theirs = ends[1];
    *fd = ends[0];
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, theirs, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&files, their_output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, their_output, STDERR_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
    if (volume->attendant) /* a process in the background has left that directory */
        posix_spawn_file_actions_addchdir_np(&files, volume->typed_in);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    int failure = posix_spawn(&volume->started, "/proc/self/exe", &files, &attributes,
                              (char **)words, environ);
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    return failure ? error_system(failure, "start a daemon as /proc/self/exe") : NULL;
}

/* Of two commands that find no daemon, one starts it and the other waits for its turn. */
static struct error *attend_or_start(const struct stores *stores, struct reached *volume,
                                     bool reads)
{
    AUTO_CHANNEL channel = {.fd = -1};
    g_autofree char *directory =
        reads ? volume_reader_state(volume->state) : g_strdup(volume->state);
    AUTO_CLOSE int turn = g_mkdir_with_parents(directory, 0700)
                              ? -1
                              : open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (turn < 0)
        return error_wrap(error_system(errno, "%s", directory),
                          "choose a state directory with -o state=DIR");
    for (; flock(turn, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK; clock_sleep(10 * MILLISECOND))
        if (clock_steady() >= stores->deadline)
            return error_new(ERROR_TIMED_OUT, "another command is still opening %s", volume->store);
    AUTO_ERROR *error = attend_running(stores, volume, directory);
    if (!error_is(error, ERROR_NOT_MOUNTED))
        return g_steal_pointer(&error);
    AUTO_CLOSE int messages = -1;
    return spawn(stores, volume, reads, &channel.fd, &messages)
               ?: attend(volume, directory, stores->deadline, messages, &channel);
}

/* A named volume that has a mountpoint may be about to be mounted, which a writer would prevent. */
static struct error *reach(const struct stores *stores, struct reached *volume)
{
    const struct config *config = &volume->config;
    g_autofree char *journal = path_join(volume->state, "journal.db");
    if (config->at)
        return error_new(ERROR_USAGE, "at= is for a mount: ls, cat and get take --at");
    AUTO_ERROR *error = attend_running(stores, volume, volume->state);
    if (!error_is(error, ERROR_NOT_MOUNTED))
        return g_steal_pointer(&error);
    if (stores->need != NEED_READER && *volume->label && config->mountpoint)
        return error_new(ERROR_NOT_FOUND, "%s is not mounted: mount it, or give --store %s",
                         volume->label, volume->label);
    if (stores->need == NEED_RUNNING)
        return error_recode(g_steal_pointer(&error), ERROR_NOT_FOUND);
    bool reads = config->read_only || stores->need == NEED_READER ||
                 (stores->need != NEED_WRITER && access(journal, F_OK));
    AUTO_ERROR *refusal = attend_or_start(stores, volume, reads);
    /* A writer with unpublished changes starts even then, so a reader hides none. */
    return stores->need == NEED_ANY_STATE && error_is(refusal, ERROR_CLAIM_REFUSED)
               ? attend_or_start(stores, volume, true)
               : g_steal_pointer(&refusal);
}

/* Other users may be unable to read what it takes to open the store, such as a password. */
struct error *stores_add(struct stores *stores, const char *label, char **mountpoint)
{
    AUTO_CONFIG config = config_default();
    struct reached *volume = NULL;
    g_autofree char *store = NULL, *state = NULL;
    TRY(load_settings(stores, label, &config));
    if (*label && config.mountpoint) {
        error_free(volume_identify(&config, &store, &state));
        *mountpoint = path_resolve(config.mountpoint);
        if (location_is_mount_of(*mountpoint, store, label))
            return NULL;
        g_clear_pointer(mountpoint, g_free);
    }
    return find(stores, label, &volume);
}

struct error *stores_reach(struct stores *stores)
{
    if (stores->reached && stores->need != NEED_READER)
        FOR_EACH(struct reached, volume, stores->reached)
            TRY(volume->attendant == getpid() ? NULL : reach(stores, volume));
    return NULL;
}

/* A daemon that has ended has taken its locks and clones along, so no other one will do. */
struct error *stores_connect(struct stores *stores, const char *label, struct channel *channel)
{
    struct reached *volume = NULL;
    TRY(find(stores, label, &volume));
    if (volume->attendant && volume->attendant != getpid()) /* it goes on in the background */
        stores->deadline = NEVER;
    if (volume->attendant != getpid())
        TRY(reach(stores, volume));
    for (;;) {
        AUTO_ERROR *error = door_knock(volume->served, clock_steady() + SECOND, channel);
        if (channel_is_closed(&volume->presence))
            return error_new(ERROR_DISCONNECTED,
                             "the daemon of %s has ended: the next one goes on from there",
                             volume->store);
        if (!error_is(error, ERROR_TIMED_OUT))
            return g_steal_pointer(&error);
    }
}

static void await_end(const struct stores *stores, struct reached *volume)
{
    struct client quiet = client_new();
    json_auto_t *reply = NULL, *end = NULL;
    AUTO_ERROR *gone = client_exchange(&quiet, &volume->presence, json_object(), &reply);
    int64_t deadline = MAX(stores->deadline, clock_steady() + LEAST_TIME_TO_END);
    if (gone || !flag_in(reply, "last") || !await_message(&volume->presence, -1, deadline))
        return;
    log_error(LOG_NOTICE, client_exchange(&quiet, &volume->presence, NULL, &end));
    if (volume->started && !flag_in(end, "goes_on"))
        waitpid(volume->started, NULL, 0);
}

void stores_leave(struct stores *stores, bool waits)
{
    g_autoptr(GPtrArray) reached = g_steal_pointer(&stores->reached);
    if (!reached || !waits)
        return;
    FOR_EACH(struct reached, volume, reached)
        if (volume->attendant == getpid())
            await_end(stores, volume);
}
