#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

static const struct {
    enum error_code class;
    int errnum;
} codes[] = {
#define CODE(code, class, errnum) {class, errnum},
#include "base/error_codes.h"
};

/* What a system call means by an errno. Any other is ERROR_PERMANENT. */
static const enum error_code system_codes[] = {
    [EACCES] = ERROR_DENIED,
    [EAGAIN] = ERROR_RETRYABLE,
    [EEXIST] = ERROR_CONFLICT,
    [EHOSTDOWN] = ERROR_RETRYABLE,
    [EHOSTUNREACH] = ERROR_RETRYABLE,
    [EINTR] = ERROR_INTERRUPTED,
    [EIO] = ERROR_IO,
    [EMFILE] = ERROR_RETRYABLE,
    [ENFILE] = ERROR_RETRYABLE,
    [ENOENT] = ERROR_ABSENT,
    [ENOMEM] = ERROR_RETRYABLE,
    [ENOSPC] = ERROR_STORE_FULL,
    [ENOTCONN] = ERROR_DISCONNECTED,
    [ENOTDIR] = ERROR_NOT_DIRECTORY,
    [ENOTEMPTY] = ERROR_NOT_EMPTY,
    [ENOTSUP] = ERROR_UNSUPPORTED,
    [EPERM] = ERROR_NOT_PERMITTED,
    [EROFS] = ERROR_READ_ONLY,
    [ESTALE] = ERROR_RETRYABLE,
    [ETIMEDOUT] = ERROR_TIMED_OUT,
};

struct whole_error {
    struct error error;
    enum error_code code, class;
    int errnum;
    size_t context; /* the length of what stands in front of the root cause */
    char *subject;
};
#define WHOLE(error) ((struct whole_error *)(error))

static struct error *make(enum error_code code, int errnum, char *message)
{
    struct whole_error *whole = g_new(struct whole_error, 1);
    *whole = (struct whole_error){{message}, code, codes[code].class, errnum, 0, NULL};
    return &whole->error;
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
    return error_wrap(make(classify(usual), usual, g_strdup(g_strerror(errnum))), "%s", context);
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
    WHOLE(cause)->context += strlen(context) + strlen(": ");
    return cause;
}

struct error *error_about(struct error *cause, const char *doing, const char *path)
{
    if (cause && !WHOLE(cause)->subject)
        WHOLE(cause)->subject = g_strdup(path);
    return error_wrap(cause, "%s /%s", doing, path);
}

struct error *error_reword(struct error *error, const char *format, ...)
{
    if (!error)
        return NULL;
    g_autofree char *old = error->message;
    va_list arguments;
    va_start(arguments, format);
    error->message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    if (!g_str_has_prefix(error->message, old))
        WHOLE(error)->context = 0;
    return error;
}

struct error *error_recode(struct error *error, enum error_code code)
{
    if (!error)
        return NULL;
    WHOLE(error)->code = code;
    WHOLE(error)->class = codes[code].class;
    WHOLE(error)->errnum = codes[code].errnum;
    return error;
}

struct error *error_reclassify(struct error *error, enum error_code class)
{
    g_assert(class <= ERROR_USAGE);
    if (error)
        WHOLE(error)->class = class;
    return error;
}

enum error_code error_code_of(const struct error *error)
{
    return WHOLE(error)->code;
}

enum error_code error_class(const struct error *error)
{
    return WHOLE(error)->class;
}

const char *error_subject(const struct error *error)
{
    return WHOLE(error)->subject;
}

const char *error_root_cause(const struct error *error)
{
    return error->message + WHOLE(error)->context;
}

int error_errno(const struct error *error)
{
    return WHOLE(error)->errnum;
}

struct error *error_copy(const struct error *error)
{
    if (!error)
        return NULL;
    struct error *copy = g_memdup2(error, sizeof(struct whole_error));
    copy->message = g_strdup(error->message);
    WHOLE(copy)->subject = g_strdup(WHOLE(error)->subject);
    return copy;
}

void error_free(struct error *error)
{
    if (!error)
        return;
    g_free(error->message);
    g_free(WHOLE(error)->subject);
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
