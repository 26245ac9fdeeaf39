-- Example questions for a journal: sqlite3 -readonly -box STATE/journal.db <tools/queries.sql

-- The busiest programs and users.
SELECT command, uid, count(*) AS events, sum(size) FILTER (WHERE op = 'write') AS bytes_written
FROM events WHERE command IS NOT NULL GROUP BY command, uid ORDER BY events DESC LIMIT 10;

-- The minutes with the most deletions.
SELECT substr(time, 1, 16) AS minute, command, count(*) AS deletions
FROM events WHERE op = 'unlink' GROUP BY minute, command ORDER BY deletions DESC LIMIT 10;

-- Content that lies under several names.
SELECT sha256, size, count(*) AS names, min(path) AS example
FROM files WHERE size > 0 AND sha256 IS NOT NULL
GROUP BY sha256 HAVING names > 1 ORDER BY size * names DESC LIMIT 10;

-- Files that only this machine has.
SELECT path, files.size FROM files JOIN versions USING (version) WHERE NOT on_store;

-- The latest commits.
SELECT number, commits.time, holder, count(seq) AS events
FROM commits LEFT JOIN events ON commit_number = number GROUP BY number ORDER BY number DESC LIMIT 10;
