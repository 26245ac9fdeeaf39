/* The names on an object store that an unanswered request may still change. remote/doubts.h says
 * what is done about them. */
#pragma once

#include "journal/journal.h"
#include "model/version.h"

#define DOUBT_NOTHING (-1) /* the size of no file */

struct doubted_request {
    int64_t size; /* of what it writes; DOUBT_NOTHING for a deletion */
    int64_t mtime;
    char *stamp;          /* that its result is likely to have, or NULL */
    struct sha256 sha256; /* may be empty */
    bool keeps_time;      /* its result has been seen to have that mtime */
    bool is_wanted;       /* nothing has overtaken it, so it may land */
    int64_t count;        /* of equal ones */
    int64_t until;
};

struct doubted_name {
    char *key;
    int64_t size; /* with the stamp: what belongs there */
    char *stamp;
    char *spare; /* the key of a copy of that, or NULL */
    bool is_at_risk;
    GPtrArray *requests;
};
typedef struct doubted_name doubted_name_t;

struct doubted_name *doubted_name_new(const char *key, int64_t size, const char *stamp);
void doubted_name_free(void *name);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(doubted_name_t, doubted_name_free)

/* NULL unless the name is in doubt. */
struct doubted_name *doubted_get(struct journal *journal, const char *key);
/* Without requests that count, it is in doubt no more. */
void doubted_put(struct journal *journal, const struct doubted_name *name);
/* Those at any depth below a directory, without their requests. */
GPtrArray *doubted_below(struct journal *journal, const char *directory);
bool doubted_any(struct journal *journal);
bool doubted_has_spare(struct journal *journal, const char *spare);
/* A record that this journal has not made may have changed any of them. */
void doubted_forget_all(struct journal *journal);
