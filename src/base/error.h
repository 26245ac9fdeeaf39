/* Errors as values: a code that says what has happened, a class that decides what happens next, and
 * a message. Callers branch with error_is. An errno comes in through error_system and error_posix,
 * and goes out through error_errno. An error belongs to one thread at a time. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* The first six are the classes, which are also the codes for what nobody needs to tell apart. The
 * table in error.c gives each code its class and its errno. */
enum error_code {
    ERROR_PERMANENT, /* a refusal: asking again gives the same answer */
    ERROR_RETRYABLE, /* no answer or "not now"; the request may have taken effect */
    ERROR_ABSENT,    /* the name certainly does not exist */
    ERROR_CONFLICT,  /* something other than what was expected is there */
    ERROR_DAMAGED,   /* bytes fail their check or cannot be parsed */
    ERROR_USAGE,     /* the user's command line or settings are wrong */

    ERROR_BAD_ENCODING,
    ERROR_CANCELLED, /* whoever asked wants no more of it */
    ERROR_CANNOT_RUN,
    ERROR_DAEMON_DEAD,
    ERROR_DENIED,
    ERROR_END_OF_DATA,
    ERROR_HAS_OTHER_NAMES,
    ERROR_INVALID,
    ERROR_IS_DIRECTORY,
    ERROR_LOST, /* an operation can never be done */
    ERROR_MOUNT_BUSY,
    ERROR_NAME_TOO_LONG,
    ERROR_NO_BUCKET,
    ERROR_NO_FREE_NAME,
    ERROR_NO_LISTENER,
    ERROR_NOT_DIRECTORY,
    ERROR_NOT_FOUND,   /* what the user has named is not there */
    ERROR_NOT_MOUNTED, /* the path is not on a stagefs mount */
    ERROR_NOT_ON_STORE,
    ERROR_NOT_PERMITTED,
    ERROR_OVERFLOW, /* a server's reply exceeds a limit */
    ERROR_PROTOCOL,
    ERROR_READ_ONLY,
    ERROR_SOCKET_TAKEN,
    ERROR_SPOOL_FULL,
    ERROR_STORE_FULL, /* also a spent quota, and any system call's ENOSPC */
    ERROR_TOO_LARGE,
    ERROR_UNEXPLAINED, /* a server has refused without saying why */
    ERROR_UNSUPPORTED,
    ERROR_WAITS_FOR_OTHERS, /* it waits for something else that was refused */
    ERROR_WRITERS_UNKNOWN,  /* nothing proves that a file is closed */

    ERROR_BEING_MOVED,
    ERROR_BUSY, /* a server or the daemon says "not now" */
    ERROR_CONNECTION_LOST,
    ERROR_DISCONNECTED,
    ERROR_DISK_FULL, /* no room for the journal or the cache */
    ERROR_GARBLED,
    ERROR_IN_PROGRESS,
    ERROR_INTERRUPTED,
    ERROR_LEASE_EXPIRED,
    ERROR_NEEDS_LISTING,
    ERROR_OPEN_FOR_WRITING,
    ERROR_TIMED_OUT,
    ERROR_UNPUBLISHED, /* some changes are not on the store yet */

    ERROR_VERSION_GONE, /* a newer version has replaced the one being read */

    ERROR_FENCED, /* this mount may no longer publish */
    ERROR_IN_USE,
    ERROR_NO_LONGER_THERE,
    ERROR_NOT_EMPTY,
    ERROR_OTHER_WRITER,
    ERROR_SOURCE_CHANGED, /* what was to be read, copied or deleted has changed or gone */
    ERROR_TARGET_CHANGED, /* a published file has other content now */
    ERROR_WRONG_VOLUME,

    ERROR_UNKNOWN_SETTING,
};

struct error {
    enum error_code kind; /* one of the classes */
    char *message;
};

/* Functions that can fail return NULL on success; the caller owns any error. */
struct error *error_new(enum error_code code, const char *format, ...) G_GNUC_PRINTF(2, 3)
    __attribute__((returns_nonnull));

/* For an outcome that is nothing to log. Its message is the text of its errno. */
struct error *error_plain(enum error_code code) __attribute__((returns_nonnull));

/* Classifies errnum and appends its text to the message. */
struct error *error_system(int errnum, const char *format, ...) G_GNUC_PRINTF(2, 3)
    __attribute__((returns_nonnull));

/* A plain POSIX answer such as ENOENT, which is nothing to log. */
struct error *error_posix(int errnum) __attribute__((returns_nonnull));

#ifdef __clang_analyzer__
/* The analyser ignores returns_nonnull, and would follow every failure as a success too. */
static inline struct error *error_certain(struct error *error)
{
    if (!error)
        __builtin_unreachable();
    return error;
}
#define error_posix(errnum) error_certain(error_posix(errnum))
#define error_plain(code) error_certain(error_plain(code))
#endif

/* Prefixes context, as in "publish a.csv: upload: connection reset". NULL stays NULL. */
struct error *error_wrap(struct error *cause, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Each of these changes an error and returns it, and NULL stays NULL. The first gives it another
 * message, whose arguments may include the old one. The second gives it another code, with that
 * code's class and errno. The third gives it another class, and it keeps its code and errno. */
struct error *error_reword(struct error *error, const char *format, ...) G_GNUC_PRINTF(2, 3);
struct error *error_recode(struct error *error, enum error_code code);
struct error *error_reclassify(struct error *error, enum error_code kind);

struct error *error_copy(const struct error *error);
void error_free(struct error *error);

bool error_has_code(const struct error *error, enum error_code code);

/* Whether there is an error, and it has this code or is of this class. */
static inline bool error_is(const struct error *error, enum error_code code)
{
    return error && (code <= ERROR_USAGE ? error->kind == code : error_has_code(error, code));
}

/* For the kernel and for stored or sent numbers, never to branch on. */
int error_errno(const struct error *error);
int error_code_errno(enum error_code code);

/* Frees an error for which error_is holds and returns NULL; passes any other on. */
struct error *error_ignore(struct error *error, enum error_code code);

/* Returns the first error of the two and frees the other. */
struct error *error_first(struct error *first, struct error *second);

static inline void error_release(struct error **error)
{
    error_free(*error);
}
#define AUTO_ERROR __attribute__((cleanup(error_release))) struct error

/* Returns from the calling function if the call fails. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        struct error *try_error_ = (call);                                                         \
        if (try_error_)                                                                            \
            return try_error_;                                                                     \
    } while (0)
