#include "base/error.h"

#include <errno.h>
#include <stdarg.h>

static struct error *make(enum error_kind kind, int errnum, char *message)
{
    struct error *error = g_new(struct error, 1);
    *error = (struct error){.kind = kind, .errnum = errnum, .message = message};
    return error;
}

struct error *error_new(enum error_kind kind, int errnum, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return make(kind, errnum, message);
}

static enum error_kind classify(int errnum)
{
    switch (errnum) {
    case ENOENT:
        return ERROR_ABSENT;
    case EEXIST:
    case ENOTEMPTY:
        return ERROR_CONFLICT;
    case EAGAIN:
    case EINTR:
    case EIO:
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ENOTCONN:
    case ESTALE:
    case ETIMEDOUT:
    case EHOSTDOWN:
    case EHOSTUNREACH:
        return ERROR_RETRYABLE;
    default:
        return ERROR_PERMANENT;
    }
}

struct error *error_system(int errnum, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *context = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return make(classify(errnum), errnum == EDQUOT ? ENOSPC : errnum,
                g_strconcat(context, ": ", g_strerror(errnum), NULL));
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

struct error *error_copy(const struct error *error)
{
    return error ? make(error->kind, error->errnum, g_strdup(error->message)) : NULL;
}

void error_free(struct error *error)
{
    if (error)
        g_free(error->message);
    g_free(error);
}

struct error *error_ignore(struct error *error, enum error_kind kind)
{
    if (!error_is(error, kind))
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
