/* Errors as values: a class that decides what happens next, an errno and a message. */
#pragma once

#include <glib.h>
#include <stdbool.h>

enum error_kind {
    ERROR_PERMANENT, /* a refusal: asking again gives the same answer */
    ERROR_RETRYABLE, /* no answer or "not now"; the request may have taken effect */
    ERROR_ABSENT,    /* the name certainly does not exist */
    ERROR_CONFLICT,  /* something other than what was expected is there */
    ERROR_DAMAGED,   /* bytes fail their check or cannot be parsed */
    ERROR_USAGE,     /* the user's command line or settings are wrong */
};

struct error {
    enum error_kind kind;
    int errnum; /* for the FUSE reply; ENOSPC marks a full store */
    char *message;
};

/* Functions that can fail return NULL on success; the caller owns any error. */
struct error *error_new(enum error_kind kind, int errnum, const char *format, ...)
    G_GNUC_PRINTF(3, 4) __attribute__((returns_nonnull));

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
#endif

/* Prefixes context, as in "publish a.csv: upload: connection reset". NULL stays NULL. */
struct error *error_wrap(struct error *cause, const char *format, ...) G_GNUC_PRINTF(2, 3);

struct error *error_copy(const struct error *error);
void error_free(struct error *error);

static inline bool error_is(const struct error *error, enum error_kind kind)
{
    return error && error->kind == kind;
}

/* Frees an error of the given kind and returns NULL; passes any other on. */
struct error *error_ignore(struct error *error, enum error_kind kind);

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
