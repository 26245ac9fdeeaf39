-- The journal. Times are nanoseconds since the epoch; names are bytes and need not be UTF-8.
-- A journal of format 1 becomes this one by schema.c and from_format_1.sql.

CREATE TABLE settings (name TEXT PRIMARY KEY, value) WITHOUT ROWID;

-- The tree that the mount shows.

CREATE TABLE nodes (
    ino INTEGER PRIMARY KEY,
    mode, uid, gid, nlink, rdev, atime, mtime, ctime, size,
    version INTEGER, -- NULL unless this is a regular file that has been sealed
    listed,          -- for a directory: its names on the store are known
    tx INTEGER,      -- the private clone that it belongs to; NULL in the published tree
    target TEXT      -- for a symbolic link
);
CREATE INDEX nodes_by_tx ON nodes (tx) WHERE tx IS NOT NULL;
CREATE INDEX nodes_unlinked ON nodes (ino) WHERE nlink = 0;

CREATE TABLE entries (
    parent INTEGER, name TEXT, ino INTEGER NOT NULL,
    alias TEXT, -- the name on the store, if that cannot hold the true one
    fold TEXT,  -- the name on the store without letter case, if the store ignores that
    PRIMARY KEY (parent, name)
) WITHOUT ROWID;
CREATE INDEX entries_by_ino ON entries (ino);
CREATE INDEX entries_by_alias ON entries (parent, alias) WHERE alias IS NOT NULL;
CREATE INDEX entries_by_fold ON entries (parent, fold) WHERE fold IS NOT NULL;
CREATE INDEX entries_nested ON entries (parent) WHERE name = '.stagefs';

CREATE TABLE xattrs (ino INTEGER, name TEXT, value BLOB, PRIMARY KEY (ino, name)) WITHOUT ROWID;

-- Inodes that the store does not have as the tree has them. backlog.c has the states.
CREATE TABLE backlog (
    ino INTEGER PRIMARY KEY,
    state TEXT,
    cut INTEGER,       -- the cut that its change waits for; NULL once a record on the store has it
    mode_debt INTEGER, -- enum mode_debt, or NULL
    path TEXT, cause TEXT, errnum INTEGER, held, -- while it is parked or retried: see struct parked
    tied, -- it is withheld with others: see publish/withhold.h
    turn INTEGER,       -- of a parked change among the markers: see model/name_change.h
    removes,            -- that change is the removal of `path`
    retried_in INTEGER, -- a cut
    shelf INTEGER       -- the directory of a parked file that cuts leave out: see shelf.h
);
CREATE INDEX backlog_by_cut ON backlog (cut);
CREATE INDEX backlog_held_up ON backlog (state, shelf) WHERE state != 'dirty';
CREATE INDEX backlog_in_debt ON backlog (mode_debt) WHERE mode_debt IS NOT NULL;

CREATE TRIGGER backlog_moved BEFORE UPDATE OF state ON backlog
WHEN old.state != new.state AND old.state || ' > ' || new.state NOT IN (
    'dirty > parked',   'dirty > owing',
    'parked > retried', 'parked > dirty',  'parked > owing',
    'retried > parked', 'retried > dirty', 'retried > owing',
    'owing > dirty',    'owing > parked'
) BEGIN
    SELECT RAISE(FAIL, 'no such move in the backlog');
END;

-- The markers that parked inodes are to become, each with its last turn. A row that is tried again
-- goes at the end of that commit, unless the marker is parked anew.
CREATE TABLE parked_markers (
    ino INTEGER, path TEXT, turn INTEGER, retried_in INTEGER,
    PRIMARY KEY (ino, path)
) WITHOUT ROWID;
CREATE INDEX parked_markers_retried ON parked_markers (retried_in) WHERE retried_in IS NOT NULL;

-- Names of hard links, symbolic links, special files and parked inodes that have come or gone since
-- their last line in a record. A row with the parent 0 stands for all of them. See changed_names.h.
CREATE TABLE changed_names (
    ino INTEGER, parent INTEGER, name TEXT, stored TEXT, cut INTEGER,
    PRIMARY KEY (ino, parent, name, stored, cut)
) WITHOUT ROWID;
CREATE INDEX changed_names_by_cut ON changed_names (cut);

-- Cuts that wait for their turn: see queue.h. Their size is in events.
CREATE TABLE cuts (number INTEGER PRIMARY KEY, last_event INTEGER, next_id INTEGER, size INTEGER);

-- Rows of the tree as they were up to the cut `until`, or NULLs if there was none: see former.h.
CREATE TABLE former_nodes (
    ino INTEGER, until INTEGER,
    since INTEGER, -- the cut that this state waits for; NULL if a record has it
    mode, uid, gid, nlink, rdev, atime, mtime, ctime, size, version INTEGER, listed, tx INTEGER,
    target TEXT,
    PRIMARY KEY (ino, until)
) WITHOUT ROWID;
CREATE INDEX former_nodes_by_end ON former_nodes (until);
CREATE INDEX former_nodes_by_start ON former_nodes (since) WHERE since IS NOT NULL;

CREATE TABLE former_entries (
    parent INTEGER, name TEXT, until INTEGER, ino INTEGER, alias TEXT,
    PRIMARY KEY (parent, name, until)
) WITHOUT ROWID;
CREATE INDEX former_entries_by_ino ON former_entries (ino);
CREATE INDEX former_entries_by_end ON former_entries (until);

CREATE TABLE former_xattrs (
    ino INTEGER, until INTEGER, name TEXT, value BLOB, PRIMARY KEY (ino, until, name)
) WITHOUT ROWID;

-- The tree as the next commit has it. Counted numbers end at 1 << 52.

CREATE VIEW cut_nodes AS SELECT * FROM (
    SELECT * FROM nodes n WHERE NOT EXISTS (SELECT 1 FROM former_nodes WHERE ino = n.ino)
    UNION ALL
    SELECT ino, mode, uid, gid, nlink, rdev, atime, mtime, ctime, size, version, listed, tx, target
    FROM former_nodes f
    WHERE mode IS NOT NULL AND +until = (SELECT min(until) FROM former_nodes WHERE ino = f.ino)
) WHERE (+ino BETWEEN (SELECT next_id FROM cuts ORDER BY number) AND (1 << 52) - 1) IS NOT 1;

CREATE VIEW cut_entries AS SELECT * FROM (
    SELECT parent, name, ino, alias FROM entries e
    WHERE NOT EXISTS (SELECT 1 FROM former_entries WHERE parent = e.parent AND name = e.name)
    UNION ALL
    SELECT parent, name, ino, alias FROM former_entries f WHERE +ino IS NOT NULL
    AND +until = (SELECT min(until) FROM former_entries WHERE parent = f.parent AND name = f.name)
) WHERE (+ino BETWEEN (SELECT next_id FROM cuts ORDER BY number) AND (1 << 52) - 1) IS NOT 1
AND (+parent BETWEEN (SELECT next_id FROM cuts ORDER BY number) AND (1 << 52) - 1) IS NOT 1;

CREATE VIEW cut_xattrs AS
SELECT * FROM xattrs x WHERE NOT EXISTS (SELECT 1 FROM former_nodes WHERE ino = x.ino)
UNION ALL
SELECT ino, name, value FROM former_xattrs f
WHERE +until = (SELECT min(until) FROM former_nodes WHERE ino = f.ino);

-- Content. A version is the first base_size bytes of its base, overlaid with its extents.

CREATE TABLE contents (
    id INTEGER PRIMARY KEY,
    size INTEGER NOT NULL,
    home INTEGER NOT NULL, -- where its own bytes are: 0 store, 1 table small, 2 spool
    whole,                 -- its own bytes are all of it: no base and no extents
    base INTEGER, base_size,
    refused,               -- changed on the store under outside=refuse
    strict,                -- to be read back before any source is dropped
    refs INTEGER DEFAULT 0, -- counted by the triggers below: see references.h
    sha256 TEXT,
    sums BLOB              -- XXH3-64 of each MiB, big-endian
);
CREATE INDEX versions_unneeded ON contents (id) WHERE refs = 0;
CREATE INDEX versions_by_base ON contents (base) WHERE base IS NOT NULL;

CREATE TABLE extents (
    version INTEGER, start INTEGER, size INTEGER,
    source INTEGER, -- the version itself for its own bytes, 0 for a hole, or another version
    source_start INTEGER,
    PRIMARY KEY (version, start)
) WITHOUT ROWID;
CREATE INDEX extents_by_source ON extents (source) WHERE source != version;

-- `sum` is the XXH3-64 of `data`, big-endian, or NULL in a row from format 1.
CREATE TABLE small (version INTEGER PRIMARY KEY, sum BLOB, data BLOB);

-- Writes in progress. A row that is found at start-up marks an interrupted one.
CREATE TABLE drafts (id INTEGER PRIMARY KEY, ino INTEGER, set_aside TEXT);

-- Closed files whose new content waits for the disk, in order.
CREATE TABLE seals (
    number INTEGER PRIMARY KEY, ino INTEGER, version INTEGER, mtime, ctime,
    uid, pid, command TEXT, killed -- of its last writer
);

-- Names whose last write the state disk has lost, and that nobody has written or deleted since.
CREATE TABLE lost_writes (parent INTEGER, name TEXT, PRIMARY KEY (parent, name)) WITHOUT ROWID;

-- Spool files that may be deleted. Any other that no row names is set aside.
CREATE TABLE retired (id INTEGER PRIMARY KEY);

-- References that outlast the process, besides those of nodes and layers.
CREATE TABLE refs (
    version INTEGER,
    kind TEXT,      -- 'attic', 'rescue' for content on its way there, or 'seal'
    holder INTEGER, -- a rescue's id or a seal's number; else 0
    until INTEGER,  -- the second up to which it is kept; 0 for a rescue whose writer still lives
    ino INTEGER, mtime, clone INTEGER, -- of a rescue: see struct rescue
    PRIMARY KEY (version, kind, holder)
) WITHOUT ROWID;
CREATE INDEX refs_by_end ON refs (kind, until);

CREATE TRIGGER reference_added AFTER INSERT ON refs BEGIN
    UPDATE contents SET refs = ifnull(refs, 0) + 1 WHERE id = new.version;
END;
CREATE TRIGGER reference_removed AFTER DELETE ON refs BEGIN
    UPDATE contents SET refs = refs - 1 WHERE id = old.version;
END;
CREATE TRIGGER node_added AFTER INSERT ON nodes WHEN new.version IS NOT NULL BEGIN
    UPDATE contents SET refs = ifnull(refs, 0) + 1 WHERE id = new.version;
END;
CREATE TRIGGER node_changed AFTER UPDATE OF version ON nodes
WHEN old.version IS NOT new.version BEGIN
    UPDATE contents SET refs = ifnull(refs, 0) + 1 WHERE id = new.version;
    UPDATE contents SET refs = refs - 1 WHERE id = old.version;
END;
CREATE TRIGGER node_removed AFTER DELETE ON nodes BEGIN
    UPDATE contents SET refs = refs - 1 WHERE id = old.version;
    DELETE FROM xattrs WHERE ino = old.ino;
END;
CREATE TRIGGER former_node_added AFTER INSERT ON former_nodes WHEN new.version IS NOT NULL BEGIN
    UPDATE contents SET refs = ifnull(refs, 0) + 1 WHERE id = new.version;
END;
CREATE TRIGGER former_node_removed AFTER DELETE ON former_nodes BEGIN
    UPDATE contents SET refs = refs - 1 WHERE id = old.version;
    DELETE FROM former_xattrs WHERE ino = old.ino AND until = old.until;
END;
CREATE TRIGGER version_added AFTER INSERT ON contents WHEN new.base IS NOT NULL BEGIN
    UPDATE contents SET refs = ifnull(refs, 0) + 1 WHERE id = new.base;
END;
CREATE TRIGGER base_changed AFTER UPDATE OF base ON contents BEGIN
    UPDATE contents SET refs = ifnull(refs, 0) + 1 WHERE id = new.base;
    UPDATE contents SET refs = refs - 1 WHERE id = old.base;
END;
CREATE TRIGGER version_removed AFTER DELETE ON contents BEGIN
    UPDATE contents SET refs = refs - 1 WHERE id = old.base;
    DELETE FROM extents WHERE version = old.id;
END;
CREATE TRIGGER extent_added AFTER INSERT ON extents WHEN new.source != new.version BEGIN
    UPDATE contents SET refs = ifnull(refs, 0) + 1 WHERE id = new.source;
END;
CREATE TRIGGER extent_removed AFTER DELETE ON extents WHEN old.source != old.version BEGIN
    UPDATE contents SET refs = refs - 1 WHERE id = old.source;
END;

-- Versions without references that are leaving the store: see doomed.h.
CREATE TABLE doomed (version INTEGER PRIMARY KEY, doom INTEGER NOT NULL);

-- What lies on the store, staging and attic included, as a tree of its own.

CREATE TABLE places (
    id INTEGER PRIMARY KEY,
    parent INTEGER NOT NULL, name TEXT NOT NULL,
    kind INTEGER NOT NULL, -- 0 directory, 1 file, 2 member of a pack, 3 unfinished upload
    ino INTEGER, version INTEGER, size, mtime, stamp TEXT,
    pack_offset, upload TEXT, target TEXT,
    noted,                 -- when this row was written
    checked TEXT,          -- how the step that put it there checked it
    UNIQUE (parent, name)
);
CREATE INDEX places_by_ino ON places (ino, version);
CREATE INDEX places_by_version ON places (version, parent) WHERE version IS NOT NULL;

-- Scratch entries that the daemon has made on the store, to remove what a crash leaves behind.
CREATE TABLE scratch (key TEXT PRIMARY KEY) WITHOUT ROWID;

-- Uploads that were begun, to go on with them or to clear them away: see uploads.h.
CREATE TABLE uploads (
    name TEXT UNIQUE, version INTEGER, -- NULL once it cannot go on
    id TEXT UNIQUE, key TEXT,          -- NULL for a file that is appended to
    checked,                           -- the store has checked each part against its hash
    reached, tries                     -- how far it has got, and how often it has got no further
);
CREATE TABLE upload_parts (upload TEXT, number, tag TEXT, PRIMARY KEY (upload, number)) WITHOUT ROWID;

-- Names on an object store that an unanswered request may still change: see doubts.h.
CREATE TABLE doubted_names (
    key TEXT PRIMARY KEY, size, stamp TEXT, spare TEXT UNIQUE, at_risk
) WITHOUT ROWID;
CREATE TABLE doubted_requests (
    key TEXT, number, size, mtime, stamp TEXT, sha256 TEXT, keeps_time, wanted, count, until,
    PRIMARY KEY (key, number)
) WITHOUT ROWID;

-- History.

CREATE TABLE history (
    seq INTEGER PRIMARY KEY,
    time, op TEXT, path TEXT, to_path TEXT, ino, uid, pid, command TEXT,
    version, size, sha256 TEXT, detail TEXT
);

CREATE TABLE records (
    number INTEGER PRIMARY KEY,
    state INTEGER NOT NULL, -- 0 prepared, 1 on the store, 2 gathered, 3 done
    time, writer TEXT, holder TEXT, claimed,
    hash TEXT, outcome_hash TEXT,
    last_event INTEGER, events_hash TEXT, -- the head of the chain of events
    cut INTEGER                           -- that it holds, if this journal has made it
);

-- The records as they lie on the store, in compressed parts. Those that a checkpoint has stood in
-- for are missing.
CREATE TABLE texts (record INTEGER, part INTEGER, body BLOB, PRIMARY KEY (record, part));

-- What the records have last said of an inode, where that is too much to repeat: see told.h.
CREATE TABLE told_sums (ino INTEGER PRIMARY KEY, version INTEGER, sums BLOB);
CREATE INDEX told_sums_by_version ON told_sums (version);
CREATE TABLE told_xattrs (ino INTEGER, name TEXT, value BLOB, PRIMARY KEY (ino, name)) WITHOUT ROWID;

-- Requests to the store that failed and were made again, and the commit that they held up.
CREATE TABLE attempts (record INTEGER, time, error TEXT);
CREATE INDEX attempts_by_record ON attempts (record);

CREATE TABLE steps (
    record INTEGER, seq INTEGER,
    op TEXT, source TEXT, target TEXT,
    outcome INTEGER, stamp TEXT, checked TEXT, cause TEXT, errnum INTEGER,
    PRIMARY KEY (record, seq)
) WITHOUT ROWID;

-- Facts that records carry as events (see facts.h). Each is pruned with its event.

CREATE TABLE notices (event INTEGER PRIMARY KEY, time, op TEXT, path TEXT, ino, detail TEXT);

-- Content that a rescue was to keep. `leftover` is what the killed writer left in its place.
CREATE TABLE replaced (event INTEGER PRIMARY KEY, ino, version, sha256 TEXT, leftover);
CREATE INDEX replaced_by_ino ON replaced (ino);

-- Idempotency keys, each with the hash of its batch.
CREATE TABLE batch_keys (event INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, sha256 TEXT);

CREATE TABLE checkpoints (event INTEGER PRIMARY KEY, record INTEGER, is_base, sha256 TEXT);

-- To create a snapshot or to delete it. The commit that takes the event in carries that out.
CREATE TABLE snapshot_requests (
    event INTEGER PRIMARY KEY, time, name TEXT, creates,
    withdrawn INTEGER -- the event up to which a record that has this one must go
);

-- Who has begun an operation. One without a row is root's or the mount's owner's.
CREATE TABLE starters (operation INTEGER PRIMARY KEY, uid);

-- Promotions, batches and transactions, which commands ask about by their ids.
CREATE TABLE operations (
    id INTEGER PRIMARY KEY,
    kind TEXT, key TEXT, plan TEXT,
    first_event, last_event, -- NULL until its changes are in the tree
    outcome TEXT, cause TEXT -- NULL until it has ended
);
CREATE INDEX operations_by_key ON operations (key) WHERE key IS NOT NULL;
CREATE INDEX operations_by_event ON operations (last_event);

-- What an operation has changed, until it is settled. A move concerns all that lies below it.
-- The second inode of an exchange has the negated event.
CREATE TABLE operation_changes (
    operation INTEGER, event INTEGER, ino, path TEXT, to_path TEXT, moves,
    PRIMARY KEY (operation, event)
) WITHOUT ROWID;

-- Operations that records leave out, each with the event that will conclude it: see waiting.h.
CREATE TABLE waiting (
    operation INTEGER PRIMARY KEY,
    time, op TEXT, path TEXT, to_path TEXT, ino, uid, pid, command TEXT,
    version, size, sha256 TEXT, detail TEXT
);

-- The targets of promotions that are not done, and whether a user has changed them since.
CREATE TABLE promotion_targets (operation INTEGER PRIMARY KEY, path TEXT, superseded);

-- Private clones, and what they held at first. All inode numbers but `origin` are the clone's.
CREATE TABLE clones (
    id INTEGER PRIMARY KEY, path TEXT, last INTEGER, began, temporary,
    uid, pins -- who has begun it, and whether its original must keep its name
);
CREATE TABLE clone_nodes (
    ino INTEGER PRIMARY KEY, origin INTEGER, ctime, version, mode, uid, gid,
    acls, xattrs -- their fingerprints; NULL until the clone changes one
);
CREATE TABLE clone_entries (
    parent INTEGER, name TEXT, ino INTEGER, PRIMARY KEY (parent, name)
) WITHOUT ROWID;

INSERT INTO places (id, parent, name, kind, ino) VALUES (1, 0, '', 0, 1);
INSERT INTO settings VALUES ('notes_names', 1);

-- Named, read-only clones of the whole tree, each as of one commit.
CREATE TABLE snapshots (name TEXT PRIMARY KEY, root INTEGER, event INTEGER) WITHOUT ROWID;
CREATE INDEX records_by_event ON records (last_event);

-- These views are documented, and keep their columns in later formats.

CREATE VIEW events AS
SELECT seq, strftime('%Y-%m-%dT%H:%M:%fZ', time / 1e9, 'unixepoch') AS time, op, path, to_path,
       ino, uid, pid, command, size, sha256, detail,
       (SELECT number FROM records WHERE last_event >= seq ORDER BY last_event, number LIMIT 1)
           AS commit_number
FROM history;

CREATE VIEW commits AS
SELECT number, strftime('%Y-%m-%dT%H:%M:%fZ', time / 1e9, 'unixepoch') AS time, holder,
       state = 3 AS done, last_event, hash AS sha256
FROM records;

CREATE VIEW files AS
WITH RECURSIVE named (ino, path) AS (
    VALUES (1, '')
    UNION ALL
    SELECT e.ino, path || '/' || name FROM named CROSS JOIN entries e ON parent = named.ino
    WHERE parent != 1 OR name != '.stagefs'
)
SELECT path, ino, mode, uid, gid, n.size,
       strftime('%Y-%m-%dT%H:%M:%fZ', mtime / 1e9, 'unixepoch') AS mtime, target, version, sha256
FROM named CROSS JOIN nodes n USING (ino) LEFT JOIN contents c ON c.id = version WHERE ino != 1;

CREATE VIEW versions AS
SELECT id AS version, size, sha256,
       EXISTS (SELECT 1 FROM places WHERE version = contents.id AND kind = 1) AS on_store
FROM contents;
