-- Brings the rows of a format 1 journal into the tables of schema.sql.
--
-- When this runs, those tables and their indexes exist, but no trigger and no view. A table whose
-- definition has changed or is gone is still there as old_NAME, and the columns that both
-- definitions have are already copied.

INSERT INTO scratch SELECT value FROM settings WHERE name GLOB 'scratch *';
DELETE FROM settings WHERE name GLOB 'scratch *';
