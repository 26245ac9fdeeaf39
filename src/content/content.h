/* The bytes of versions, wherever they lie: in the journal, the spool, the cache or the store.
 *
 * A content owns the modules of this directory, and is the way to them from outside. Any thread
 * calls it, without the journal's lock unless a function says otherwise. */
#pragma once

#include "journal/references.h"
#include "journal/steps.h"
#include "journal/versions.h"
#include "remote/remote.h"

/* Own bytes up to this size are kept in the journal. */
#define SMALL_SIZE (64 * KIB)
#define MIN_CACHE_SIZE (4 * MIB)

struct content_options {
    int64_t cache_size; /* for all local content, unpublished too */
    int64_t patience;   /* how long a read or a write waits for a store that makes no progress */
    bool following;
    bool refuse_outside; /* a file that was changed on the store counts as damaged */
};

/* None of this changes while it is open. The modules are for this directory only. */
struct content {
    struct journal *journal;
    struct store *store;
    struct remote *remote;
    struct content_options options;

    struct room *room;
    struct spool *spool;
    struct cache *cache;
    struct layers *layers;
    struct fetcher *fetcher;
    struct stager *stager;
    struct drafts *drafts;
    struct pressure *pressure;
};

/* Starts the journal's flusher, and sets aside interrupted writes and whatever else the journal
 * does not account for. */
struct error *content_open(struct remote *remote, const struct content_options *options,
                           struct content **content);
void content_close(struct content *content);
/* Waits for running downloads, after which nothing may be read. */
void content_stop_fetching(struct content *content);

/* Writes to a draft. It waits while there is no room and the store is catching up. */
struct draft;
struct error *content_write(struct content *content, struct draft *draft, const void *data,
                            size_t size, int64_t offset);

/* For each change that is no deletion, right after journal_enter_briefly. It fails unless the
 * journal has its reserve. It may give up the lock meanwhile, to evict or to wait for that. */
struct error *content_admit_change(struct content *content);
/* The same at the end of a transaction that may be large. It neither evicts nor waits. */
struct error *content_check_reserve(struct content *content);

/* What has no name to be published under and yet must leave a full cache, as struct place without a
 * path. Called with the lock. */
GPtrArray *content_evacuees(struct content *content);

/* Whether an application needs room that only publishing can make, which signals remote_wakeup. The
 * second function also forgets that, until the application asks again. */
bool content_is_pressed(const struct content *content);
bool content_take_pressure(struct content *content);

/* Reads a range within a version. Bytes from the store are checked. Fails with ERROR_SOURCE_CHANGED
 * if the store has other content now, and with ERROR_VERSION_GONE if the version itself is gone. */
struct error *content_read(struct content *content, int64_t version, void *buffer, size_t size,
                           int64_t offset);

/* Starts to fetch a version's first block. */
void content_prefetch(struct content *content, int64_t version);

enum content_reach {
    REACH_FIRST_BLOCK,
    REACH_STREAM, /* the rest follows in the same download, which outlasts a replacement */
    REACH_WHOLE,  /* and is waited for too, unless the file is too large for that */
};
/* Waits until that much of a version is here, and fails as content_read does. */
struct error *content_begin_reading(struct content *content, int64_t version,
                                    enum content_reach reach);
/* Caches all bytes of a version, which the caller has checked against its hash. */
struct error *content_supply(struct content *content, int64_t version, GBytes *bytes);

enum content_location {
    CONTENT_CACHED, /* it is published, and all of it is here too */
    CONTENT_REMOTE, /* it is published, and none of it is here */
    CONTENT_MIXED,  /* anything else */
};
struct error *content_locate(struct content *content, int64_t version,
                             enum content_location *location);

/* Where the bytes of a range come from: a layout of versions that hold their own bytes. Called with
 * the lock. */
GArray *content_resolve(struct content *content, int64_t version, int64_t start, int64_t size);

/* Loads a version and its block checksums, computing its fingerprints if it has none yet. */
struct error *content_fingerprint(struct content *content, int64_t id, struct version *version,
                                  GBytes **sums);
/* The same for an upload, which may end meanwhile: see need.h. */
struct need;
struct error *content_fingerprint_for(struct content *content, struct need *need, int64_t id,
                                      struct version *version, GBytes **sums);
/* Computes them for a version that nobody has read, and leaves nothing of it in the cache. */
struct error *content_fingerprint_remote(struct content *content, int64_t id);
/* Computes them from one file, for the commit whose own steps keep a read from trusting it. One
 * that is no longer as the place says is ERROR_SOURCE_CHANGED. */
struct error *content_fingerprint_place(struct content *content, const struct place *place);

/* A new or an unproven stamp raises the question whether a file has changed, and the hash answers
 * it. Afterwards the place, which may be NULL, has the stamp of what was found under `path` if and
 * only if that is its content. */
struct error *content_recognise(struct content *content, struct place *place, const char *path,
                                const struct store_item *found);
bool only_stamp_differs(const struct place *place, const struct store_item *found);
bool stamp_may_hide_change(struct store *store, const struct place *place,
                           const struct store_item *found);

/* For content that has no hash. Outside writers have no business in the attic, so a new stamp there
 * comes from copying the store. */
bool is_same_unhashed(const struct place *place, const struct store_item *found);

/* Copies what can still be read of a file whose content is partly gone. Gives the copy's path, or
 * NULL if nothing is left. */
struct error *content_set_aside(struct content *content, const struct place *file, char **path);

/* The same for the bytes that a version holds itself, at their offsets. It needs no store. */
struct error *content_set_aside_layer(struct content *content, int64_t version, const char *name,
                                      char **path);

/* Brings the spool files of versions to the disk. `failures` has an element for each. */
void content_flush_versions(struct content *content, const int64_t *versions, size_t count,
                            struct error **failures);
/* After a crash: whether a version that draft_prepare_seal did not flush has all its bytes. */
struct error *content_check_arrival(struct content *content, int64_t version, bool *arrived);

/* Makes everything that the journal has committed survive a power cut. */
struct error *content_flush(struct content *content);

/* Deletes versions that nothing needs, and lets go of content that the store has. Versions that a
 * commit is about to stage need a reference. */
struct error *content_sweep(struct content *content);

/* Tells waiting writers that publishing gets on. */
void content_note_progress(struct content *content);
/* The same for bytes of an upload, which may yet fail. */
void content_note_effort(struct content *content);
/* Publishing has failed. After a few such times without progress, only an effort that goes well
 * beyond the failed ones still counts, so that a wait can end. */
void content_note_setback(struct content *content);
int64_t content_last_progress(const struct content *content);

/* For as long as the cache holds last copies that are being copied: its limit doubles, and a full
 * disk evicts nothing. Calls nest. */
void content_guard_cache(struct content *content, bool guard);

struct content_usage {
    int64_t used, unpublished, limit;
};
struct content_usage content_usage(struct content *content);

struct store_item item_of_place(const struct place *place);
