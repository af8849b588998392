-- The messages of a user or a room, up to the cutoff, were erased and must not be backfilled.
CREATE TABLE forgotten (
    digest TEXT PRIMARY KEY,
    cutoff DOUBLE PRECISION NOT NULL
);

-- For storage.keep_days.
CREATE INDEX messages_by_age ON messages (created_at);
