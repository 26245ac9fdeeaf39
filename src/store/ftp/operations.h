/* What the operations of the FTP back end are made of. Paths are absolute. */
#pragma once

#include "store/ftp/session.h"
#include "store/listing.h"

/* Describes a name, or confirms that it is absent. */
struct error *ftp_look(struct ftp_session *session, const char *path, struct store_item *item);

/* Describes what is taken to be a file. A refusal is returned without a second look. */
struct error *ftp_describe(struct ftp_session *session, const char *path, struct store_item *item);

/* Sets only the time and the stamp, by MDTM. */
struct error *ftp_read_time(struct ftp_session *session, const char *path, struct store_item *item);

/* FTP has one code for "missing", "forbidden" and "in the way". These take the outcome of the last
 * request, which may be NULL, and refine its kind by a second look. */
struct error *ftp_absent_unless(struct ftp_session *session, const char *path, enum store_type type,
                                struct error *outcome);
struct error *ftp_absent_without_parent(struct ftp_session *session, const char *path,
                                        struct error *outcome);
struct error *ftp_conflict_if_taken(struct ftp_session *session, const char *path,
                                    struct error *outcome);
/* For ftp_absent_unless: anything that exists will do. */
#define FTP_ANY_TYPE STORE_NOTHING

/* Refines the outcome for the session's path, as ftp_absent_unless does. A name that was refused
 * and is there at the look afterwards may have appeared in between, so only a second refusal
 * counts. */
bool ftp_may_have_appeared(struct ftp_session *session, enum store_type type,
                           struct error **outcome);

/* A refusal is returned without a second look. */
struct error *ftp_read_directory(struct ftp_session *session, const char *path,
                                 struct store_listing *entries);

struct error *ftp_get(struct store *store, const char *key, int64_t offset, int64_t size,
                      const struct store_sink *sink, struct store_item *seen);
