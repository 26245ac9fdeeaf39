#include "base/error.h"

#include <errno.h>
#include <stdarg.h>

static const struct {
    enum error_code kind;
    int errnum;
} codes[] = {
    [ERROR_PERMANENT] = {ERROR_PERMANENT, EIO},
    [ERROR_RETRYABLE] = {ERROR_RETRYABLE, EIO},
    [ERROR_ABSENT] = {ERROR_ABSENT, ENOENT},
    [ERROR_CONFLICT] = {ERROR_CONFLICT, EEXIST},
    [ERROR_DAMAGED] = {ERROR_DAMAGED, EIO},
    [ERROR_USAGE] = {ERROR_USAGE, EINVAL},
    [ERROR_BAD_ENCODING] = {ERROR_PERMANENT, EILSEQ},
    [ERROR_CANCELLED] = {ERROR_PERMANENT, ECANCELED},
    [ERROR_CANNOT_RUN] = {ERROR_PERMANENT, ENOEXEC},
    [ERROR_DAEMON_DEAD] = {ERROR_PERMANENT, ENOTCONN},
    [ERROR_DENIED] = {ERROR_PERMANENT, EACCES},
    [ERROR_END_OF_DATA] = {ERROR_PERMANENT, ENODATA},
    [ERROR_HAS_OTHER_NAMES] = {ERROR_PERMANENT, EMLINK},
    [ERROR_INVALID] = {ERROR_PERMANENT, EINVAL},
    [ERROR_IS_DIRECTORY] = {ERROR_PERMANENT, EISDIR},
    [ERROR_LOST] = {ERROR_PERMANENT, ENODATA},
    [ERROR_MOUNT_BUSY] = {ERROR_PERMANENT, EBUSY},
    [ERROR_NAME_TOO_LONG] = {ERROR_PERMANENT, ENAMETOOLONG},
    [ERROR_NO_BUCKET] = {ERROR_PERMANENT, ENXIO},
    [ERROR_NO_FREE_NAME] = {ERROR_PERMANENT, EEXIST},
    [ERROR_NO_LISTENER] = {ERROR_PERMANENT, ECONNREFUSED},
    [ERROR_NOT_DIRECTORY] = {ERROR_PERMANENT, ENOTDIR},
    [ERROR_NOT_FOUND] = {ERROR_PERMANENT, ENOENT},
    [ERROR_NOT_MOUNTED] = {ERROR_PERMANENT, ENODEV},
    [ERROR_NOT_ON_STORE] = {ERROR_PERMANENT, EINPROGRESS},
    [ERROR_NOT_PERMITTED] = {ERROR_PERMANENT, EPERM},
    [ERROR_OVERFLOW] = {ERROR_PERMANENT, EOVERFLOW},
    [ERROR_PROTOCOL] = {ERROR_PERMANENT, EPROTO},
    [ERROR_READ_ONLY] = {ERROR_PERMANENT, EROFS},
    [ERROR_SOCKET_TAKEN] = {ERROR_PERMANENT, EADDRINUSE},
    [ERROR_SPOOL_FULL] = {ERROR_PERMANENT, ENOSPC},
    [ERROR_STORE_FULL] = {ERROR_PERMANENT, ENOSPC},
    [ERROR_TOO_LARGE] = {ERROR_PERMANENT, EFBIG},
    [ERROR_UNEXPLAINED] = {ERROR_PERMANENT, EIO},
    [ERROR_UNSUPPORTED] = {ERROR_PERMANENT, ENOTSUP},
    [ERROR_WAITS_FOR_OTHERS] = {ERROR_PERMANENT, 0},
    [ERROR_WRITERS_UNKNOWN] = {ERROR_PERMANENT, ENOLCK},
    [ERROR_BEING_MOVED] = {ERROR_RETRYABLE, EAGAIN},
    [ERROR_BUSY] = {ERROR_RETRYABLE, EAGAIN},
    [ERROR_CONNECTION_LOST] = {ERROR_RETRYABLE, ECONNRESET},
    [ERROR_DISCONNECTED] = {ERROR_RETRYABLE, ENOTCONN},
    [ERROR_DISK_FULL] = {ERROR_RETRYABLE, ENOSPC},
    [ERROR_GARBLED] = {ERROR_RETRYABLE, EPROTO},
    [ERROR_IN_PROGRESS] = {ERROR_RETRYABLE, EINPROGRESS},
    [ERROR_INTERRUPTED] = {ERROR_RETRYABLE, EINTR},
    [ERROR_LEASE_EXPIRED] = {ERROR_RETRYABLE, ETIME},
    [ERROR_NEEDS_LISTING] = {ERROR_RETRYABLE, EAGAIN},
    [ERROR_OPEN_FOR_WRITING] = {ERROR_RETRYABLE, ETXTBSY},
    [ERROR_TIMED_OUT] = {ERROR_RETRYABLE, ETIMEDOUT},
    [ERROR_UNPUBLISHED] = {ERROR_RETRYABLE, EAGAIN},
    [ERROR_VERSION_GONE] = {ERROR_ABSENT, EAGAIN},
    [ERROR_FENCED] = {ERROR_CONFLICT, EIO},
    [ERROR_IN_USE] = {ERROR_CONFLICT, EBUSY},
    [ERROR_NO_LONGER_THERE] = {ERROR_CONFLICT, ENOENT},
    [ERROR_NOT_EMPTY] = {ERROR_CONFLICT, ENOTEMPTY},
    [ERROR_OTHER_WRITER] = {ERROR_CONFLICT, EBUSY},
    [ERROR_SOURCE_CHANGED] = {ERROR_CONFLICT, ESTALE},
    [ERROR_TARGET_CHANGED] = {ERROR_CONFLICT, EEXIST},
    [ERROR_WRONG_VOLUME] = {ERROR_CONFLICT, ENODEV},
    [ERROR_UNKNOWN_SETTING] = {ERROR_USAGE, ENOENT},
};

/* What a system call means by an errno. Any other is ERROR_PERMANENT. */
static const enum error_code system_codes[] = {
    [EACCES] = ERROR_DENIED,          [EADDRINUSE] = ERROR_SOCKET_TAKEN,
    [EAGAIN] = ERROR_RETRYABLE,       [ECONNREFUSED] = ERROR_NO_LISTENER,
    [EEXIST] = ERROR_CONFLICT,        [EHOSTDOWN] = ERROR_RETRYABLE,
    [EHOSTUNREACH] = ERROR_RETRYABLE, [EINTR] = ERROR_INTERRUPTED,
    [EIO] = ERROR_RETRYABLE,          [EMFILE] = ERROR_RETRYABLE,
    [ENFILE] = ERROR_RETRYABLE,       [ENOENT] = ERROR_ABSENT,
    [ENOMEM] = ERROR_RETRYABLE,       [ENOSPC] = ERROR_STORE_FULL,
    [ENOTCONN] = ERROR_DISCONNECTED,  [ENOTDIR] = ERROR_NOT_DIRECTORY,
    [ENOTEMPTY] = ERROR_NOT_EMPTY,    [ENOTSUP] = ERROR_UNSUPPORTED,
    [EPERM] = ERROR_NOT_PERMITTED,    [EROFS] = ERROR_READ_ONLY,
    [ESTALE] = ERROR_RETRYABLE,       [ETIMEDOUT] = ERROR_TIMED_OUT,
};

/* The code and the errno are out of callers' reach, so that neither can be compared or set. */
struct whole_error {
    struct error error;
    enum error_code code;
    int errnum;
};

static const struct whole_error *whole(const struct error *error)
{
    return (const struct whole_error *)error;
}

static struct error *fill(struct error *error, enum error_code kind, enum error_code code,
                          int errnum, char *message)
{
    struct whole_error *target = error ? (struct whole_error *)error : g_new(struct whole_error, 1);
    *target = (struct whole_error){{kind, message}, code, errnum};
    return &target->error;
}

static struct error *make(enum error_code code, int errnum, char *message)
{
    return fill(NULL, codes[code].kind, code, errnum, message);
}

static enum error_code classify(int errnum)
{
    return (unsigned)errnum < G_N_ELEMENTS(system_codes) ? system_codes[errnum] : ERROR_PERMANENT;
}

struct error *error_new(enum error_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return make(code, codes[code].errnum, message);
}

struct error *(error_plain)(enum error_code code)
{
    return error_new(code, "%s", g_strerror(codes[code].errnum));
}

struct error *error_system(int errnum, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *context = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    int usual = errnum == EDQUOT ? ENOSPC : errnum;
    return make(classify(usual), usual, g_strconcat(context, ": ", g_strerror(errnum), NULL));
}

struct error *(error_posix)(int errnum)
{
    return make(classify(errnum), errnum, g_strdup(g_strerror(errnum)));
}

struct error *error_wrap(struct error *cause, const char *format, ...)
{
    if (!cause)
        return NULL;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *context = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *inner = cause->message;
    cause->message = g_strconcat(context, ": ", inner, NULL);
    return cause;
}

struct error *error_reword(struct error *error, const char *format, ...)
{
    if (!error)
        return NULL;
    g_autofree char *old G_GNUC_UNUSED = error->message;
    va_list arguments;
    va_start(arguments, format);
    error->message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return error;
}

struct error *error_recode(struct error *error, enum error_code code)
{
    return error ? fill(error, codes[code].kind, code, codes[code].errnum, error->message) : NULL;
}

struct error *error_reclassify(struct error *error, enum error_code kind)
{
    g_assert(kind <= ERROR_USAGE);
    return error ? fill(error, kind, whole(error)->code, whole(error)->errnum, error->message)
                 : NULL;
}

bool error_has_code(const struct error *error, enum error_code code)
{
    return whole(error)->code == code;
}

int error_errno(const struct error *error)
{
    return whole(error)->errnum;
}

int error_code_errno(enum error_code code)
{
    return codes[code].errnum;
}

struct error *error_copy(const struct error *error)
{
    return error ? fill(NULL, error->kind, whole(error)->code, whole(error)->errnum,
                        g_strdup(error->message))
                 : NULL;
}

void error_free(struct error *error)
{
    if (error)
        g_free(error->message);
    g_free(error);
}

struct error *error_ignore(struct error *error, enum error_code code)
{
    if (!error_is(error, code))
        return error;
    error_free(error);
    return NULL;
}

struct error *error_first(struct error *first, struct error *second)
{
    if (!first)
        return second;
    error_free(second);
    return first;
}
