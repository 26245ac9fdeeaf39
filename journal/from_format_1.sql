-- Brings the rows of a format 1 journal into the tables of schema.sql.
--
-- When this runs, those tables and their indexes exist, but no trigger and no view. A table whose
-- definition has changed or is gone is still there as old_NAME, and the columns that both
-- definitions have are already copied.

INSERT INTO scratch SELECT value FROM settings WHERE name GLOB 'scratch *';
DELETE FROM settings WHERE name GLOB 'scratch *';

-- The backlog was three tables and some settings. The later of these states wins.
INSERT INTO backlog (ino, state, mode_debt)
SELECT CAST(substr(name, 11) AS INTEGER), 'owing', value FROM settings WHERE name GLOB 'mode_debt:*';
DELETE FROM settings WHERE name GLOB 'mode_debt:*';
INSERT INTO backlog (ino, state, cut) SELECT ino, 'dirty', cut FROM old_dirty WHERE true
ON CONFLICT DO UPDATE SET state = 'dirty', cut = excluded.cut;
INSERT INTO backlog (ino, state, path, cause, errnum, held, retried_in)
SELECT ino, 'retried', path, cause, errnum, held, cut FROM old_retried
UNION ALL SELECT ino, 'parked', path, cause, errnum, held, NULL FROM old_parked WHERE true
ON CONFLICT DO UPDATE SET (state, path, cause, errnum, held, retried_in) = (excluded.state,
    excluded.path, excluded.cause, excluded.errnum, excluded.held, excluded.retried_in);

-- A rescue was an inode without a name, which had its file in rdev, its end in atime, and its clone
-- or 1 in tx. Its reference is counted already.
INSERT INTO refs SELECT version, 'rescue', ino, atime, rdev, mtime, nullif(tx, 1)
FROM nodes INDEXED BY nodes_by_tx
WHERE tx IS NOT NULL AND mode = 32768 AND rdev != 0 AND nlink > 0 AND version IS NOT NULL
AND ino NOT IN (SELECT ino FROM entries);
DELETE FROM nodes WHERE ino IN (SELECT holder FROM refs);

INSERT INTO refs (version, kind, holder, until)
SELECT id, 'attic', 0, kept_until FROM old_contents WHERE kept_until > 0;
UPDATE contents SET refs = refs + 1 WHERE id IN (SELECT version FROM refs WHERE kind = 'attic');

UPDATE records SET cut = (SELECT value FROM settings WHERE name = 'prepared_cut') WHERE state != 3;
DELETE FROM settings WHERE name = 'prepared_cut';
