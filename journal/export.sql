-- Writes a checkpoint of format 1 from the journal, which is attached as j. See docs/format.md.

-- Private clones, unlinked and unborn files, and what a draft has spilled are in no record.
-- Snapshots have a tx from 3 << 52 up.
CREATE TEMP VIEW recorded AS SELECT * FROM j.nodes
WHERE nlink > 0 AND (version IS NOT NULL OR mode & 61440 != 32768) AND coalesce(tx >= 3 << 52, 1);

CREATE TABLE main.settings AS SELECT name, value FROM j.settings
WHERE name IN ('volume', 'id_bound', 'snapshot_inodes');

-- Later records may withhold these. A successor finds shelved files by their places.
INSERT INTO main.settings SELECT 'parked', json_group_array(ino) FROM j.backlog
WHERE state = 'parked' AND shelf IS NULL GROUP BY state;

CREATE TABLE main.nodes AS
SELECT ino, mode, uid, gid, nlink, rdev, atime, mtime, ctime, size, version, listed, tx, target
FROM recorded;

CREATE TABLE main.entries AS SELECT parent, name, ino, alias FROM j.entries e
WHERE EXISTS (SELECT 1 FROM recorded n WHERE n.ino = e.ino);

CREATE TABLE main.xattrs AS SELECT ino, name, value FROM j.xattrs x
WHERE EXISTS (SELECT 1 FROM recorded n WHERE n.ino = x.ino);

CREATE TABLE main.places AS
SELECT id, parent, name, kind, ino, version, size, mtime, stamp, pack_offset, upload, target
FROM j.places WHERE id != 1 AND kind != 3 AND NOT (ino IS NULL AND parent IS (
    SELECT s.id FROM j.places m, j.places s
    WHERE m.parent = 1 AND m.name = '.stagefs' AND s.parent = m.id AND s.name = 'stage'));

-- Nothing sweeps a replayed journal, so it still has all content that its records have named.
CREATE TABLE main.contents AS
SELECT id, size,
       coalesce((SELECT until FROM j.refs WHERE version = id AND kind = 'attic'), 0) AS kept_until,
       sha256, sums
FROM j.contents
WHERE id IN (SELECT version FROM recorded) OR EXISTS (SELECT 1 FROM j.places WHERE version = contents.id);

CREATE TABLE main.snapshots AS SELECT name, root, event FROM j.snapshots;

CREATE TABLE main.history AS
SELECT seq, time, op, path, to_path, ino, uid, pid, command, version, size, sha256, detail
FROM j.history WHERE NOT (SELECT is_base FROM kind);

CREATE TABLE main.records AS
SELECT number, time, writer, holder, claimed, hash, outcome_hash, last_event, events_hash
FROM j.records
WHERE NOT (SELECT is_base FROM kind) OR number = (SELECT max(number) FROM j.records);

CREATE TABLE main.steps AS SELECT record, seq, op, source, target, outcome, stamp, checked, cause
FROM j.steps WHERE NOT (SELECT is_base FROM kind);

CREATE TABLE main.attempts AS SELECT record, time, error FROM j.attempts
WHERE NOT (SELECT is_base FROM kind);
