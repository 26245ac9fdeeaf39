/* One interface to every kind of store.
 *
 * A key is a path below the store's root, as in base/path.h. Calls block, may come from many
 * threads at once, and make one attempt: retrying is the caller's job. The caller holds no lock. A
 * back end owns its connections and their locks, and a source or sink runs under none of them.
 * An error's message has the server's own words. ERROR_ABSENT is returned only for a name that
 * certainly does not exist, and a full store or a spent quota is ERROR_STORE_FULL. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "base/digest.h"
#include "base/error.h"
#include "base/pace.h"

/* Everything on a store that is not a user's file. */
#define STORE_META ".stagefs"
#define STORE_STAGE STORE_META "/stage"
#define STORE_TURNS STORE_META "/turn"
/* Starts the name in staging of a file that somebody else may have written. Only they delete it. */
#define STORE_KEPT "kept-"
/* Directories in staging that are never a user's, by the start or the end of their names. */
#define STORE_REACH "reach-"   /* tries how long a path may be */
#define STORE_RECORD "-record" /* a record is prepared in it */
#define STORE_TRASH "-trash"   /* a writer deletes through it */

/* The most names that are read from one directory. */
#define STORE_MAX_LISTING 10000000
/* An object store joins a larger copy from parts. */
#define STORE_LARGEST_COPY INT64_C(5000000000)

enum store_capability {
    /* Declared by the back end. */
    STORE_DIRECTORIES = 1 << 0,      /* has mkdir, rmdir, rename and append */
    STORE_OBJECTS = 1 << 1,          /* has copy, remove_many and uploads in parts */
    STORE_SETS_TIME = 1 << 2,        /* has set_time */
    STORE_CHECKS_HASH = 1 << 3,      /* refuses an upload that does not match its SHA-256 */
    STORE_HOLDS_ANY_BYTES = 1 << 9,  /* names need not be printable UTF-8 */
    STORE_READS_TO_END = 1 << 10,    /* a download that ends before the file costs a connection */
    STORE_SECURE_CHANNEL = 1 << 20,  /* uploads travel over TLS or SSH, or stay on this machine */
    STORE_SETS_MODES = 1 << 21,      /* has set_mode, which it may yet refuse or ignore */
    STORE_MIRRORS_MODES = 1 << 22,   /* public files get their modes too */
    STORE_LOCAL_OWNERS = 1 << 23,    /* its user and group numbers are this machine's */
    STORE_KEEPS_VERSIONS = 1 << 24,  /* a deletion has shown it; has drop_versions */
    STORE_PUTS_WHOLE = 1 << 27,      /* a put that is interrupted may well leave nothing */
    STORE_WRITES_IN_PLACE = 1 << 25, /* an object is a file, and a failed put destroys it */
    STORE_JOINS_BLINDLY = 1 << 26,   /* upload_finish takes no condition, but copy does */
    STORE_BENDS_PATHS = 1 << 28,     /* takes a backslash for a slash, and may drop a final dot */
    STORE_FLUSHES = 1 << 29,         /* an upload has been seen to reach its disk; has flush */
    /* Found by store_probe. */
    STORE_RENAMES_OVER = 1 << 4,      /* rename replaces an existing file in one step */
    STORE_FOLDS_CASE = 1 << 7,        /* "a" and "A" are one name */
    STORE_NEEDS_PLAIN_NAMES = 1 << 8, /* refuses \:*?"<>|, or drops a final dot or space */
    STORE_FOLDS_FORM = 1 << 16,       /* Unicode's spellings of one letter are one name */
    STORE_COMPOSES = 1 << 17,         /* and it keeps the name in the form NFC */
    STORE_DECOMPOSES = 1 << 18,       /* or in NFD */
    STORE_QUOTES_NAMES = 1 << 30,     /* respells control characters, and its quote U+201B */
    STORE_FOLDS = STORE_FOLDS_CASE | STORE_FOLDS_FORM,
    /* How names are spelled. Only this may be remembered for a later mount, which needs it offline,
     * so the values never change. */
    STORE_PROBED = STORE_FOLDS | STORE_NEEDS_PLAIN_NAMES | STORE_COMPOSES | STORE_DECOMPOSES |
                   STORE_QUOTES_NAMES,
    /* Found by store_try, each by a trial of that very call in this process. */
    STORE_PUTS_IF = 1 << 5,         /* put honours both conditions; store_probe tries it too */
    STORE_PUTS_IF_ABSENT = 1 << 11, /* put honours "absent" at least; tried with STORE_PUTS_IF */
    STORE_COPIES_IF = 1 << 6,       /* copy honours both conditions on its target */
    STORE_COPIES_FROM_IF = 1 << 12, /* copy honours the stamp of its source */
    STORE_FINISHES_IF = 1 << 13,    /* upload_finish honours both conditions */
    STORE_CHECKS_PARTS = 1 << 14,   /* upload_part refuses bytes that do not match their hash */
    STORE_SPARES_FULL_DIRECTORY = 1 << 19, /* refuses to rename onto one; store_probe tries it */
    STORE_APPENDS = 1 << 15,               /* append keeps what the file had */
};

enum store_type { STORE_NOTHING, STORE_FILE, STORE_DIRECTORY, STORE_OTHER };

/* Changes when a file does: an ETag or a modification time, in printable ASCII. A rename keeps it.
 * A stamp that ends in "*" is coarse: it is a prefix of the exact one, which stat gives. */
struct stamp {
    char text[80];
};

struct store_item {
    enum store_type type;
    int64_t size;
    int64_t mtime; /* nanoseconds since the epoch; 0 if unknown */
    struct stamp stamp;
    bool has_mode, has_owner;
    bool has_acl;        /* and by it the group's bits may admit more than the group */
    bool is_setgid;      /* a directory, for back ends that must say so again at a chmod */
    bool is_closed;      /* the back end has seen a sign that the writer may not change it */
    bool may_be_planted; /* a root daemon sees it where others than its owner can make names */
    unsigned mode;       /* the permission bits, and a directory's sticky bit */
    uint32_t uid, gid;
};

struct store_entry {
    struct store_item item;
    char name[];
};

/* Bytes to upload. read fills the whole buffer, at any offset, as often as it is asked. Its error
 * ends the upload and is returned as it is. */
struct store_source {
    struct error *(*read)(void *context, void *buffer, size_t size, int64_t offset);
    void *context;
    int64_t size;
    const char *sha256; /* in hexadecimal; with NULL, a back end that needs it reads twice */
    int64_t mtime;      /* set on the file where the store can; 0 leaves it to the store */
    /* Optional: the same as read, for bytes that are only hashed and so count against no limit. */
    struct error *(*peek)(void *context, void *buffer, size_t size, int64_t offset);
};

/* Receives a download in order. Its error ends the download and is returned as it is. */
struct store_sink {
    struct error *(*write)(void *context, const void *data, size_t size);
    void *context;
};

/* Takes bytes and drops them. */
extern const struct store_sink store_nowhere;

/* A range of another object, which the server copies. */
struct store_range {
    const char *key;
    struct stamp stamp; /* ERROR_CONFLICT if the object has another; empty accepts any */
    int64_t offset, size;
};

/* An upload in parts. It is out of sight until it is finished, and outlives the process. Any
 * other write to its key may destroy it. */
struct store_upload {
    const char *key;
    const char *id;
};

struct store;
struct store_listing;

/* `expect` is the condition on a target: NULL for none, an item of type STORE_NOTHING for "absent",
 * or a file with its stamp. A failed condition is ERROR_CONFLICT. Stores with STORE_DIRECTORIES
 * never get one. */
struct store_ops {
    /* Proves that the root can be reached, or says what is wrong: login, bucket or path. */
    struct error *(*connect)(struct store *);
    /* A store without directories reports only files. */
    struct error *(*stat)(struct store *, const char *key, struct store_item *item);
    /* Calls store_listing_add for each name in a directory. The listing may be incomplete. A
     * missing directory is ERROR_ABSENT, or empty on a store without directories. */
    struct error *(*list)(struct store *, const char *key, struct store_listing *listing);
    /* Sends `size` bytes from offset, fewer if the file ends before, or with -1 all the rest. If
     * `seen` is not NULL, it describes the whole file before the first byte reaches the sink. */
    struct error *(*get)(struct store *, const char *key, int64_t offset, int64_t size,
                         const struct store_sink *sink, struct store_item *seen);
    /* Creates or replaces a file whose parent exists. Whole or not at all only with
     * STORE_OBJECTS. `stored` is what the store then reports; NULL saves asking. */
    struct error *(*put)(struct store *, const char *key, const struct store_source *source,
                         const struct store_item *expect, struct store_item *stored);
    /* Removes a file. One that is missing already may give success or ERROR_ABSENT. */
    struct error *(*remove)(struct store *, const char *key);
    void (*close)(struct store *);

    /* With STORE_DIRECTORIES. A missing parent or source is ERROR_ABSENT. */
    struct error *(*mkdir)(struct store *, const char *key); /* ERROR_CONFLICT if it exists */
    struct error *(*rmdir)(struct store *, const char *key); /* ERROR_CONFLICT unless empty */
    /* Onto a directory that is not empty: ERROR_CONFLICT. Onto a file: replaces it, or is
     * ERROR_CONFLICT where the server will not. */
    struct error *(*rename)(struct store *, const char *from, const char *to);
    /* Adds the source to the end of a file, which is created if need be. */
    struct error *(*append)(struct store *, const char *key, const struct store_source *source,
                            struct store_item *stored);

    /* Optional: as rename, for a file, but ERROR_CONFLICT if `to` exists. */
    struct error *(*rename_new)(struct store *, const char *from, const char *to);
    /* Optional: gives a file a second name. Any store may refuse. */
    struct error *(*link)(struct store *, const char *from, const char *to);

    /* With STORE_SETS_TIME. */
    struct error *(*set_time)(struct store *, const char *key, int64_t mtime);

    /* With STORE_SETS_MODES. Leaves the stamp and a directory's setgid bit as they are. The key may
     * be "". It gets the ACL of `acl_of`, which may be the key itself; with NULL, no ACL admits
     * more than the mode. */
    struct error *(*set_mode)(struct store *, const char *key, unsigned mode, const char *acl_of);

    /* With STORE_MIRRORS_MODES. A umask may narrow the mode. For mkdir it is store_directory_mode.
     */
    struct error *(*mkdir_with_mode)(struct store *, const char *key, unsigned mode);
    struct error *(*set_owner)(struct store *, const char *key, uint32_t uid, uint32_t gid);

    /* Optional: makes all earlier changes survive a power cut of the store. */
    struct error *(*flush)(struct store *);

    /* Optional, and makes no request: some keys beyond ASCII that the volume's records have. They
     * show how the server has been given its names so far. The back end may keep a reference. */
    void (*expect_keys)(struct store *, GPtrArray *keys);

    /* Optional, and makes no request: adds words, as constant strings, for each way in which the
     * server has turned out to be special. */
    void (*tell_quirks)(struct store *, GPtrArray *quirks);

    /* Optional: the store's size and free space in bytes. */
    struct error *(*space)(struct store *, int64_t *total, int64_t *available);

    /* With STORE_OBJECTS. Copies a whole object of any size: from->offset is 0. */
    struct error *(*copy)(struct store *, const struct store_range *from, const char *to,
                          const struct store_item *expect, struct store_item *stored);
    /* At most 1,000 keys; "dir/" names a directory's markers, and spares an object with bytes under
     * such a key. Refusals of single keys go to `refusals`, which has an element for each key. A
     * missing key is no error. */
    struct error *(*remove_many)(struct store *, const char *const *keys, size_t count,
                                 struct error **refusals);
    struct error *(*upload_begin)(struct store *, const char *key, int64_t mtime, char **id);
    /* Sends part `number`, from 1 to 10,000, out of either source or range. A store that copies no
     * parts gives ERROR_UNSUPPORTED. */
    struct error *(*upload_part)(struct store *, const struct store_upload *, unsigned number,
                                 const struct store_source *source, const struct store_range *range,
                                 struct stamp *tag);
    /* An upload that the store has lost, or lost parts of, is ERROR_ABSENT. Only stored->stamp is
     * set. */
    struct error *(*upload_finish)(struct store *, const struct store_upload *,
                                   const struct stamp *tags, unsigned count,
                                   const struct store_item *expect, struct store_item *stored);
    /* Under a real name, Azure can only leave the parts to expire. */
    struct error *(*upload_abort)(struct store *, const struct store_upload *);
    /* With STORE_KEEPS_VERSIONS. Removing a key in STORE_STAGE or STORE_TURNS destroys its versions
     * too, but cannot fail for that. This makes up for it, for one such key or with NULL for any. A
     * refusal says what the user can do. */
    struct error *(*drop_versions)(struct store *, const char *key);
    /* For store_try: tries one call on scratch keys, and adds what it honours to *found. */
    struct error *(*trial)(struct store *, enum store_capability capability, unsigned *found);
};

enum store_request {
    STORE_GET,
    STORE_PUT,
    STORE_LIST,
    STORE_STAT,
    STORE_MOVE,
    STORE_DELETE,
    STORE_OTHER_REQUEST,
    STORE_REQUEST_KINDS
};

/* What store/clock.c has measured. All is 0 before that. */
struct store_clock {
    atomic_llong read_at;     /* by clock_boot */
    atomic_llong least, most; /* by which it was ahead of clock_boot */
    atomic_llong tick;        /* of its stamps, if that is known */
};

/* The first member of each back end's own struct. What is not atomic is fixed before any call. */
struct store {
    const struct store_ops *ops;
    char *name;     /* the address without any secret */
    char owner[32]; /* the writer that uses it, if any does */
    atomic_uint capabilities;
    atomic_uint tried;           /* the capabilities whose trial still counts */
    unsigned connections;        /* how many calls are worth running at once */
    int64_t stall_timeout;       /* as in struct store_config */
    struct pool *helpers;        /* for the back end's own parallel requests */
    atomic_uint listing_limit;   /* names at which the server has said that it stops; or 0 */
    atomic_bool cancelled;       /* once set, running and new calls fail within a second */
    struct unflushed *unflushed; /* with ops->flush */
    struct logins *logins;       /* NULL unless the server may ban for refused ones */
    struct pace uploads;         /* back ends need not heed it: sources do */
    atomic_uint key_tag;         /* for store_reused_key; 0 until the next is drawn */
    atomic_bool makes_parents;   /* a trial has shown that a delayed rename would make them */
    atomic_bool caches_names;    /* the server is known to: see store_may_cache_names */
    struct store_clock clock;
    atomic_llong requests[STORE_REQUEST_KINDS]; /* counted by the back end */
    atomic_llong bytes_read_back;               /* of uploads; counted by their checks */
};

struct store_config {
    const char *url;
    const char *password_file; /* FTP, WebDAV and Azure */
    const char *ca_file;       /* trusted in place of the system's authorities */
    const char *pin_file;      /* the server's own certificate, trusted in place of any authority */
    const char *state;         /* a directory that remembers that the server has had TLS, or NULL */
    bool tls_off;              /* ftp:// and webdav:// send the password without asking for TLS */
    const char *tls_max;       /* "1.2" or "1.3" */
    const char *ssh_command;   /* SFTP: split into words as a shell would */
    bool is_attended;          /* a user's own command: it tries a login that has been refused */
    /* S3; Azure takes the endpoint and the storage class */
    const char *endpoint;
    const char *addressing; /* "path", "virtual" or NULL to choose */
    const char *profile, *region;
    const char *role; /* "container" or "instance" */
    const char *storage_class;
    const char *sse, *sse_key; /* "aes256" or "kms", and the id of a KMS key */

    int64_t connections;   /* 0 for the back end's default */
    int64_t stall_timeout; /* nanoseconds without progress until a call fails; 0 for 30 s */
};

/* Count the changes that this process has begun to send over HTTP, and those that it has sent twice
 * within one call, for want of a reply. */
extern atomic_uint store_changes_sent, store_changes_resent;

/* Checks the address and finds the credentials, without any request. */
struct error *store_open(const struct store_config *config, struct store **store);
void store_close(struct store *store);

/* Proves the rights to write, rename or copy, and delete, and completes the capabilities. */
struct error *store_probe(struct store *store);

static inline bool store_has(const struct store *store, enum store_capability capability)
{
    return store->capabilities & capability;
}

/* Sets or clears one capability by a trial, unless its last trial still counts. A store that is too
 * full for the trial lacks the capability until the next call. */
struct error *store_try(struct store *store, enum store_capability capability);

/* After an outage, or a reply that contradicts a trial: it no longer counts. store_has keeps its
 * answer until store_try has a new one. */
static inline void store_doubt(struct store *store, unsigned capabilities)
{
    store->tried &= ~capabilities;
}

/* Real work has shown that the store lacks a capability, whatever its trial said. */
static inline void store_disprove(struct store *store, enum store_capability capability)
{
    store->capabilities &= ~capability;
    store->tried |= capability;
}

/* Like store_try, but a trial that the store has passed is repeated. */
static inline struct error *store_try_again(struct store *store, enum store_capability capability)
{
    store_doubt(store, capability & store->capabilities);
    return store_try(store, capability);
}

/* Whether a trial that still counts has shown that the store has the capability, or lacks it. */
static inline bool store_proved(const struct store *store, enum store_capability capability)
{
    return store->tried & store->capabilities & capability;
}

static inline bool store_disproved(const struct store *store, enum store_capability capability)
{
    return store->tried & ~store->capabilities & capability;
}

/* A new key in the staging directory, whose name starts with this and the store's `owner`. Any
 * writer may sweep it away once it is too old to be in use. */
#define STORE_SCRATCH "probe-"
char *store_scratch_key(const struct store *store, const char *ending);

/* The size that divides an object into at most that many parts. It is 16 MiB times a power of two,
 * so that the parts of a growing file keep their boundaries. */
int64_t store_part_size(int64_t size, unsigned most_parts);

/* Whether two descriptions are of one state of a file, as far as their stamps can tell. */
bool store_same_file(const struct store_item *a, const struct store_item *b);
bool stamp_is_coarse(const struct stamp *stamp);

/* Like stat, but a missing name is an item of type STORE_NOTHING. */
struct error *store_look(struct store *store, const char *key, struct store_item *item);

/* The entries of a directory, as struct store_entry. For one that may be large, see listing.h. */
struct error *store_list(struct store *store, const char *key, GPtrArray **entries);

/* Adds a struct store_entry, unless the name could lead elsewhere. */
void store_entries_add(GPtrArray *entries, const char *name, const struct store_item *item);

/* Downloads a whole file; one larger than limit is ERROR_DAMAGED. */
struct error *store_get_bytes(struct store *store, const char *key, int64_t limit, GBytes **bytes);

struct error *hash_on_store(struct store *store, const char *key, struct sha256 *hash);
/* ERROR_DAMAGED unless the file has this hash. */
struct error *read_back(struct store *store, const char *key, const char *sha256);

/* Whether an upload in one piece that has the right size also has the right bytes. */
static inline bool store_guards_uploads(const struct store *store)
{
    return store_has(store, STORE_CHECKS_HASH | STORE_SECURE_CHANNEL);
}

/* Whether an object may be sent straight to a name that others read. */
static inline bool store_puts_safely(const struct store *store)
{
    return store_guards_uploads(store) && !store_has(store, STORE_WRITES_IN_PLACE);
}

/* Whether a look may be answered from the server's memory, which misses what was done on its disk.
 * rclone is known by its writes and renames, and a follower has tried neither. */
static inline bool store_may_cache_names(const struct store *store)
{
    return store->caches_names || store_has(store, STORE_WRITES_IN_PLACE) ||
           (store_has(store, STORE_DIRECTORIES) && !store_has(store, STORE_SPARES_FULL_DIRECTORY));
}

struct store_source store_source_from_memory(const void *data, size_t size);
/* Reads all of a source for its SHA-256, and adds it to a second hash unless that is NULL. */
struct error *store_source_hash(const struct store *store, const struct store_source *source,
                                EVP_MD_CTX *second, struct sha256 *hash);
struct error *store_put_text(struct store *store, const char *key, const char *text,
                             struct store_item *stored);

/* All that lies in STORE_META is private because nobody else can enter it. */
static inline unsigned store_directory_mode(const char *key)
{
    return g_str_equal(key, STORE_META) ? 0700 : *key ? 0777 : 0755;
}

/* Makes a directory and its missing parents, on a store that has directories. */
struct error *store_make_path(struct store *store, const char *key);

/* Makes what this process has changed on the store survive a power cut there. */
struct error *store_flush(struct store *store);

/* Has the next flush cover a file that another process wrote, and the directories above it. */
void store_flush_later(struct store *store, const char *key);
