-- Fills a new journal from a checkpoint of format 1, which is attached as c and not trusted. A row
-- of any query says what is wrong with it, and ends the import. facts.c adds what its events imply.

-- Views, triggers and computed columns would run the file's own code.
SELECT 'it holds more than plain tables' FROM c.sqlite_schema
WHERE NOT coalesce(type = 'table' AND sql GLOB 'CREATE TABLE *' AND sql NOT GLOB '*(*(*', 0);

DELETE FROM nodes WHERE ino IN (SELECT ino FROM c.nodes WHERE ino = 1);

REPLACE INTO settings SELECT name, value FROM c.settings
WHERE name IN ('volume', 'id_bound', 'snapshot_inodes');

INSERT INTO backlog (ino, state, path, errnum, held)
SELECT DISTINCT atom, 'parked', '', 0, 0
FROM json_each((SELECT value FROM c.settings WHERE name = 'parked'))
WHERE type = 'integer' AND atom > 0 AND atom < 3 << 52;

INSERT INTO nodes
SELECT ino, mode, uid, gid, nlink, rdev, atime, mtime, ctime, size, version, listed, tx, target
FROM c.nodes;

-- No trigger runs, so the references are counted here.
CREATE TEMP TABLE uses (id INTEGER PRIMARY KEY, count);
INSERT INTO uses SELECT version, 1 FROM nodes WHERE version IS NOT NULL
ON CONFLICT DO UPDATE SET count = count + 1;
INSERT INTO contents (id, size, home, whole, refs, sha256, sums)
SELECT id, size, 0, 1, coalesce(count, 0) + iif(kept_until > 0, 1, 0), sha256, sums
FROM c.contents LEFT JOIN uses USING (id);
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

SELECT 'an inode in it is not valid' FROM nodes
WHERE NOT coalesce(ino > 0 AND ino < 4 << 52 AND nlink > 0
    AND typeof(size) = 'integer' AND size BETWEEN 0 AND 5120 << 30 AND mode BETWEEN 0 AND 65535
    AND mode >> 12 IN (1, 2, 4, 6, 8, 10, 12) AND (mode >> 12 = 10) = (target IS NOT NULL)
    AND (mode >> 12 = 8) = (version IS NOT NULL) AND (ino != 1 OR mode >> 12 = 4)
    AND coalesce(tx >= 3 << 52, 1)
    AND (mode >> 12 != 4 OR (ino != 1) = (SELECT count(*) FROM entries e WHERE e.ino = nodes.ino)), 0);
SELECT 'a name in it is not valid' FROM (
    SELECT 1 FROM entries WHERE NOT is_name(name) OR NOT is_name(coalesce(alias, name))
    OR (parent = 1 AND (alias = '.stagefs' OR (name = '.stagefs' AND ino != 3 << 52)))
    UNION ALL SELECT 1 FROM snapshots WHERE NOT is_name(name) OR NOT coalesce(root > 3 << 52, 0)
    UNION ALL SELECT 1 FROM xattrs WHERE typeof(name) != 'text' OR name = '');
SELECT 'a content in it is not valid' FROM contents
WHERE typeof(size) != 'integer' OR size NOT BETWEEN 0 AND 5120 << 30 OR length(sha256) != 64
OR (sums IS NOT NULL AND typeof(sums) != 'blob') OR length(sums) != ((size + 1048575) >> 20) * 8;
SELECT 'a place in it is not valid' FROM places
WHERE id != 1 AND NOT coalesce(is_name(name) AND parent > 0 AND kind IN (0, 1, 2)
    AND coalesce(size, 0) BETWEEN 0 AND 5120 << 30 AND coalesce(pack_offset, 0) BETWEEN 0 AND 1 << 30
    AND (parent IS NOT (SELECT id FROM places WHERE parent = 1 AND name = '.stagefs')
         OR name IN ('stage', 'attic')), 0);
SELECT 'the history in it is not valid' FROM (
    SELECT 1 FROM history WHERE op IS NULL UNION ALL SELECT 1 FROM steps WHERE op IS NULL OR seq < 0
    UNION ALL SELECT 1 FROM settings WHERE name = 'id_bound' AND NOT value BETWEEN 0 AND 1 << 51);
