-- How many characters of the answer were unshown when tool work began. They need no event of
-- their own.
ALTER TABLE replies ADD COLUMN passed BIGINT NOT NULL DEFAULT 0;
