-- Each row of each statement is a violation of an invariant in invariants.h. Each statement stands
-- by itself, so a daemon may write between two of them.
--
-- mode >> 12 is 4 for a directory, 8 for a regular file and 10 for a symbolic link. Numbers from
-- 1 << 52 up were found on the store, and 3 << 52 is the directory that holds the clones.

SELECT 'J1: ' || integrity_check FROM pragma_integrity_check WHERE integrity_check != 'ok';

SELECT format('J2: the name %Q in %d is that of inode %d, which is not linked', name, parent, ino)
FROM entries LEFT JOIN nodes USING (ino) WHERE NOT coalesce(nlink > 0, 0);
SELECT format('J2: the name %Q lies in %d, which is no linked directory', name, parent)
FROM entries LEFT JOIN nodes n ON n.ino = parent WHERE NOT coalesce(nlink > 0 AND mode >> 12 = 4, 0);
SELECT format('J2: directory %d has %d names', ino, count(name))
FROM nodes LEFT JOIN entries USING (ino) WHERE nlink > 0 AND (mode >> 12 = 4 OR ino = 1)
GROUP BY ino HAVING count(name) != (ino != 1) OR mode >> 12 != 4;
WITH RECURSIVE reached (ino) AS (
    VALUES (1) UNION SELECT e.ino FROM reached CROSS JOIN entries e ON parent = reached.ino
    CROSS JOIN nodes n ON n.ino = e.ino WHERE mode >> 12 = 4
)
SELECT format('J2: directory %d cannot be reached from the root', ino)
FROM nodes WHERE mode >> 12 = 4 AND nlink > 0 AND ino NOT IN reached;

SELECT format('J3: inode %d has %d links and %d names', ino, nlink, count(name))
FROM nodes LEFT JOIN entries USING (ino) WHERE mode >> 12 != 4
GROUP BY ino HAVING nlink IS NOT count(name);
-- A follower's listings and the writer's records both change these counts.
SELECT format('J3: directory %d has %d links and %d subdirectories', d.ino, d.nlink, count(n.ino))
FROM nodes d LEFT JOIN entries e ON parent = d.ino AND e.ino != 3 << 52
LEFT JOIN nodes n ON n.ino = e.ino AND n.mode >> 12 = 4
WHERE d.mode >> 12 = 4 AND d.nlink > 0 AND d.tx IS NULL
AND (SELECT writer IS (SELECT value FROM settings WHERE name = 'writer')
     FROM records ORDER BY number DESC) IS NOT 0
GROUP BY d.ino HAVING d.nlink != 2 + count(n.ino) AND coalesce(max(n.ino), 0) < 1 << 52;

SELECT format('J4: inode %d has a version or a target that does not fit its type', ino) FROM nodes
WHERE (version IS NOT NULL AND mode >> 12 != 8)
OR (nlink > 0 AND (mode >> 12 = 10) != (target IS NOT NULL));
SELECT format('J4: inode %d has %d bytes, and there is no such version %d', ino, n.size, version)
FROM nodes n LEFT JOIN contents c ON id = version WHERE version IS NOT NULL AND c.size IS NOT n.size;
SELECT format('J4: inode %d is unborn and has no draft', ino) FROM nodes
WHERE mode >> 12 = 8 AND version IS NULL AND nlink > 0
AND ino NOT IN (SELECT ino FROM drafts UNION SELECT ino FROM seals);
SELECT format('J4: the attribute %Q belongs to inode %d, which is gone', name, ino)
FROM xattrs WHERE ino NOT IN (SELECT ino FROM nodes);

SELECT format('J5: version %d lacks its own bytes', id)
FROM contents c LEFT JOIN small ON version = id
WHERE home NOT IN (0, 1, 2) OR (home = 1 AND coalesce(length(data), 0) != iif(whole, size,
    (SELECT total(size) FROM extents e WHERE e.version = c.id AND source = c.id)));
SELECT format('J5: there are bytes of version %d, which is gone', version)
FROM small WHERE version NOT IN (SELECT id FROM contents);
SELECT format('J5: the checksums of version %d do not fit its size', id)
FROM contents WHERE length(sums) != ((size + 1048575) >> 20) * 8;

SELECT format('J6: the base of version %d does not fit', c.id)
FROM contents c LEFT JOIN contents b ON b.id = c.base
WHERE iif(c.whole, c.base IS NOT NULL, c.home = 0)
OR (c.base IS NOT NULL AND NOT coalesce(c.base_size <= min(b.size, c.size), 0));
WITH RECURSIVE grounded (id) AS (
    SELECT b.id FROM contents c CROSS JOIN contents b ON b.id = c.base
    WHERE c.base IS NOT NULL AND b.base IS NULL
    UNION SELECT c.id FROM grounded CROSS JOIN contents c ON base = grounded.id
)
SELECT format('J6: the bases of version %d never end', id)
FROM contents WHERE base IS NOT NULL AND id NOT IN grounded;
SELECT format('J6: the extent at %d of version %d does not fit', start, version)
FROM (SELECT *, lag(start + size, 1, 0) OVER (PARTITION BY version ORDER BY start) AS free
      FROM extents) e
LEFT JOIN contents c ON c.id = version LEFT JOIN contents s ON s.id = source
WHERE start < free OR e.size <= 0
OR coalesce(c.whole OR start + e.size > c.size, version NOT IN (SELECT id FROM drafts))
OR (source NOT IN (0, version) AND NOT coalesce(source_start + e.size <= s.size, 0));

SELECT format('J7: version %d counts %Q references and has %d', id, max(counted), sum(one)) FROM (
    SELECT id, refs AS counted, 0 AS one FROM contents
    UNION ALL SELECT version, NULL, 1 FROM nodes WHERE version IS NOT NULL
    UNION ALL SELECT version, NULL, 1 FROM former_nodes WHERE version IS NOT NULL
    UNION ALL SELECT base, NULL, 1 FROM contents WHERE base IS NOT NULL
    UNION ALL SELECT source, NULL, 1 FROM extents WHERE source NOT IN (0, version)
    UNION ALL SELECT version, NULL, 1 FROM refs
) GROUP BY id HAVING max(counted) IS NOT sum(one);

WITH RECURSIVE reached (id) AS (
    SELECT id FROM places WHERE id = 1 AND kind = 0
    UNION SELECT p.id FROM reached CROSS JOIN places p ON parent = reached.id WHERE kind = 0
)
SELECT format('J8: the place %Q lies in no directory of the store', name)
FROM places WHERE id != 1 AND parent NOT IN reached;
SELECT format('J8: the place %Q does not fit its kind', name) FROM places
WHERE kind NOT IN (0, 1, 2, 3) OR (kind = 0) != (version IS NULL)
OR (kind = 3 AND (upload IS NULL OR target IS NULL));

SELECT format('J9: inode %d does not fit its state %Q in the backlog', ino, state) FROM backlog
WHERE (retried_in IS NOT NULL) != (state IS 'retried')
OR (shelf IS NOT NULL AND state IS NOT 'parked') OR NOT CASE state
    WHEN 'dirty' THEN cut IS NOT NULL AND path IS NULL
    WHEN 'owing' THEN cut IS NULL AND path IS NULL AND mode_debt IS NOT NULL
    ELSE state IS 'parked' OR state IS 'retried' END;
SELECT format('J9: inode %d has the turn of a marker, but is not parked', ino) FROM parked_markers
WHERE ino NOT IN (SELECT ino FROM backlog WHERE state IN ('parked', 'retried'));
-- Another's records may be ahead of the tree or of the mirror, and a directory that is parked may
-- lie anywhere.
SELECT format('J9: inode %d is neither on the store nor in the backlog', ino) FROM nodes n
WHERE (SELECT writer IS (SELECT value FROM settings WHERE name = 'writer') AND state = 3
     FROM records ORDER BY number DESC) IS NOT 0
AND nlink > 0 AND tx IS NULL AND (version IS NOT NULL OR mode >> 12 = 4) AND ino != 1
AND ino NOT IN (SELECT ino FROM backlog WHERE state != 'owing') AND NOT EXISTS (
    SELECT 1 FROM places p CROSS JOIN places above ON above.id = p.parent
    CROSS JOIN entries e ON e.ino = n.ino
    WHERE p.ino = n.ino AND p.version IS n.version AND p.name = coalesce(alias, e.name)
    AND (above.ino = e.parent OR e.parent IN (SELECT ino FROM backlog)));

SELECT format('J10: commit %d does not follow the one before it', r.number)
FROM records r LEFT JOIN records previous ON previous.number = r.number - 1
WHERE r.number > (SELECT min(number) FROM records)
AND NOT coalesce(previous.state = 3 AND previous.last_event <= r.last_event, 0);
SELECT format('J10: commit %d is unfinished and has no text', number) FROM records
WHERE state != 3 AND (state NOT IN (0, 1, 2) OR number NOT IN (SELECT record FROM texts));
SELECT DISTINCT format('J10: there are steps of commit %d, which is gone', record)
FROM steps WHERE record NOT IN (SELECT number FROM records);

SELECT format('J11: inode %d belongs to another clone than its directory', n.ino)
FROM entries e CROSS JOIN nodes n USING (ino) CROSS JOIN nodes d ON d.ino = parent
WHERE n.tx IS NOT d.tx AND NOT coalesce(n.tx = n.ino AND (d.tx = 3 << 52 OR n.ino = 3 << 52), 0);
WITH roots (ino) AS (SELECT id FROM clones UNION ALL SELECT root FROM snapshots)
SELECT format('J11: clone %d has no root', ino) FROM roots
WHERE NOT EXISTS (SELECT 1 FROM nodes WHERE ino = roots.ino AND tx = ino AND nlink > 0)
UNION ALL SELECT format('J11: clone %d is gone, and has left something', id)
FROM (SELECT tx AS id FROM nodes WHERE tx IS NOT NULL AND nlink > 0 AND tx != 3 << 52
      UNION SELECT clone FROM refs WHERE clone IS NOT NULL) WHERE id NOT IN roots;
SELECT format('J11: inode %d is noted for a clone that is gone', ino)
FROM (SELECT ino FROM clone_nodes UNION SELECT parent FROM clone_entries)
WHERE NOT EXISTS (SELECT 1 FROM clones WHERE ino BETWEEN id AND last);

SELECT format('J12: the number %d could be given out again', id) FROM (
    SELECT max(ino) AS id FROM nodes WHERE ino < 1 << 52
    UNION ALL SELECT max(id) FROM contents WHERE id < 1 << 52
    UNION ALL SELECT max(id) FROM drafts
) WHERE id > 1 AND id >= (SELECT total(value) FROM settings WHERE name = 'id_bound');

SELECT format('J13: event %d, a %s, lacks its fact', seq, op) FROM history WHERE CASE
    WHEN op IN ('set-aside', 'kept') AND version IS NOT NULL
        AND seq NOT IN (SELECT event FROM replaced) THEN 1
    WHEN op IN ('conflict', 'set-aside', 'damage', 'lost')
        THEN seq NOT IN (SELECT event FROM notices)
    WHEN detail IS NULL THEN 0
    WHEN op = 'apply' THEN detail NOT IN (SELECT key FROM batch_keys)
    WHEN op IN ('checkpoint', 'prune') THEN seq NOT IN (SELECT event FROM checkpoints)
    WHEN op IN ('snapshot', 'snapshot-delete') THEN seq NOT IN (SELECT event FROM snapshot_requests)
END;
SELECT format('J13: there is a fact of event %d, which is still to come', event) FROM (
    SELECT event FROM notices UNION ALL SELECT event FROM replaced
    UNION ALL SELECT event FROM batch_keys UNION ALL SELECT event FROM checkpoints
    UNION ALL SELECT event FROM snapshot_requests
) WHERE event > coalesce((SELECT max(seq) FROM history), (SELECT max(last_event) FROM records), 0);

SELECT format('J14: a former row of inode %d holds for no cut in the queue', ino)
FROM (SELECT ino, until FROM former_nodes UNION ALL SELECT parent, until FROM former_entries)
WHERE NOT EXISTS (SELECT 1 FROM cuts WHERE number <= until);
SELECT format('J14: inode %d has %d links and %d names at the oldest cut', ino, sum(links), sum(one))
FROM (
    SELECT ino, iif(mode >> 12 = 4, nlink > 0, nlink) AS links, 0 AS one, tx FROM cut_nodes
    UNION ALL SELECT ino, 0, 1, NULL FROM cut_entries
) WHERE EXISTS (SELECT 1 FROM cuts) AND ino != 1
GROUP BY ino HAVING sum(links) != sum(one) AND max(tx) IS NULL AND count(*) > sum(one);
