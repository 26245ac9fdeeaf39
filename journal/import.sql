-- Fills a new journal from a checkpoint of format 1, which is attached as c. export.c checks the
-- rows afterwards, and facts.c adds what their events imply.

DELETE FROM nodes WHERE ino IN (SELECT ino FROM c.nodes WHERE ino = 1);

REPLACE INTO settings SELECT name, value FROM c.settings
WHERE name IN ('volume', 'id_bound', 'snapshot_inodes');

INSERT INTO nodes
SELECT ino, mode, uid, gid, nlink, rdev, atime, mtime, ctime, size, version, listed, tx, target
FROM c.nodes;

-- Counting at once is faster than by the trigger of each inode.
CREATE TEMP TABLE uses (id INTEGER PRIMARY KEY, count);
INSERT INTO uses SELECT version, 1 FROM nodes WHERE version IS NOT NULL
ON CONFLICT DO UPDATE SET count = count + 1;
INSERT INTO contents (id, size, home, whole, refs, sha256, sums)
SELECT id, size, 0, 1, coalesce(count, 0), sha256, sums FROM c.contents LEFT JOIN uses USING (id);
DROP TABLE uses;

INSERT INTO refs (version, kind, holder, until)
SELECT id, 'attic', 0, kept_until FROM c.contents WHERE kept_until > 0;

INSERT INTO entries SELECT parent, name, ino, alias, NULL FROM c.entries;
INSERT INTO xattrs SELECT ino, name, value FROM c.xattrs;

INSERT INTO places
SELECT id, parent, name, kind, ino, version, size, mtime, stamp, pack_offset, upload, target, 0,
       NULL
FROM c.places;

INSERT INTO snapshots SELECT name, root, event FROM c.snapshots;

INSERT INTO history
SELECT seq, time, op, path, to_path, ino, uid, pid, command, version, size, sha256, detail
FROM c.history;

INSERT INTO records
(number, state, time, writer, holder, claimed, hash, outcome_hash, last_event, events_hash)
SELECT number, 3, time, writer, holder, claimed, hash, outcome_hash, last_event, events_hash
FROM c.records;

INSERT INTO steps
SELECT record, seq, op, source, target, outcome, stamp, checked, cause, NULL FROM c.steps;

INSERT INTO attempts SELECT record, time, error FROM c.attempts;

-- The conflicts in another journal's history have been reported there.
REPLACE INTO settings SELECT 'reported', max(last_event) FROM records;
