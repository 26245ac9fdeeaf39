/* Errors as values: a code that says what has happened, a class that decides what happens next, and
 * a message. Callers branch with error_is. An errno comes in through error_system and error_posix,
 * and goes out through error_errno. An error belongs to one thread at a time. */
#pragma once

#include <glib.h>
#include <stdbool.h>

enum error_code {
#define CODE(code, class, errnum) code,
#include "base/error_codes.h"
#undef CODE
};

/* The rest is private to error.c, so that nothing of it can be overwritten. */
struct error {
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

/* The same for work on one file of a volume, as in "upload /PATH: ...". That is its subject. */
struct error *error_about(struct error *cause, const char *doing, const char *path);

/* Each of these changes an error and returns it, and NULL stays NULL. The first gives it another
 * message, whose arguments may include the old one. The second gives it another code, with that
 * code's class and errno. The third gives it another class, and it keeps its code and errno. */
struct error *error_reword(struct error *error, const char *format, ...) G_GNUC_PRINTF(2, 3);
struct error *error_recode(struct error *error, enum error_code code);
struct error *error_reclassify(struct error *error, enum error_code class);

struct error *error_copy(const struct error *error);
void error_free(struct error *error);

enum error_code error_code_of(const struct error *error);
enum error_code error_class(const struct error *error);
/* NULL unless error_about has given it one. */
const char *error_subject(const struct error *error);
/* The end of the message, without the context that was put in front. */
const char *error_root_cause(const struct error *error);

/* Whether there is an error, and it has this code or is of this class. */
static inline bool error_is(const struct error *error, enum error_code code)
{
    return error && (code <= ERROR_USAGE ? error_class(error) : error_code_of(error)) == code;
}

/* For the kernel and for the journal's `errnum` columns. tools/lint refuses a comparison. */
int error_errno(const struct error *error);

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
