/* Makes any store fail as a test decides. It locks nothing, and any thread may call. */
#pragma once

#include "store/store.h"

enum fault {
    FAULT_NONE,
    /* The call is not made. */
    FAULT_FAIL,
    FAULT_REFUSE,
    FAULT_FULL,
    FAULT_CANCEL,
    FAULT_LOGIN,
    /* It is made. */
    FAULT_LOSE,   /* and its reply is lost */
    FAULT_DIE,    /* and `after` ends the daemon */
    FAULT_SHORT,  /* a put loses its last byte */
    FAULT_FLIP,   /* a put has its first byte changed */
    FAULT_WIPE,   /* an append turns what the file had into zeros */
    FAULT_FOLD,   /* the probe finds that letter case is ignored */
    FAULT_IGNORE, /* set_mode does nothing and reports success */
    FAULT_HIDE,   /* a listing keeps only its first name */
    FAULT_CUT,    /* a put loses its connection before its last byte */
    FAULT_LATE,   /* a change gets no reply, and `defers` takes it in place of the server */
};

/* Takes the part after FAULT_ in small letters. Anything else is FAULT_NONE. */
enum fault fault_named(const char *name);

struct store_call {
    struct store *store;
    const char *name;        /* as in struct store_ops; rename_new is "rename", and so on */
    const char *key, *other; /* or "" */
    bool is_nested;          /* made from within another call, as the renewal of a lease is */
    enum fault fault;
    int64_t size;       /* of a put */
    const char *detail; /* the stamp of a copy's source, or the id of an upload that is finished */
    const char *const *keys; /* of remove_many */
    size_t count;            /* of those keys, or of that upload's parts */
};

struct fault_plan {
    enum fault (*before)(void *context, const struct store_call *call);
    void (*after)(void *context, const struct store_call *call); /* if the call was made */
    void *context;
    /* Optional: asked before an upload takes more bytes. With false, its connection is lost. */
    bool (*carries)(void *context, size_t size);
    /* For FAULT_LATE. It takes the bytes of a put, and gives the error with which the wait ends. */
    struct error *(*defers)(const struct store_call *call, GBytes *data, int64_t mtime,
                            const struct store_item *expect);
};

/* Lasts until the store is closed. */
void fault_filter_add(struct store *store, struct fault_plan plan);
