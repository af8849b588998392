-- The archive behind a seeded session, and the events that its framing quotes.
CREATE TABLE seeds (
    session_key TEXT PRIMARY KEY,
    path TEXT NOT NULL,
    archive_room TEXT,
    events TEXT NOT NULL
);

-- A session's last cleared conversation. Its messages wait under another key, for /undo.
CREATE TABLE shelves (
    session_key TEXT PRIMARY KEY,
    conversation_id TEXT NOT NULL,
    seeding TEXT NOT NULL,
    clears TEXT NOT NULL
);

-- A segment that /clear asked for. The operation id is in its room's creation content.
CREATE TABLE filings (
    operation TEXT PRIMARY KEY,
    home TEXT NOT NULL,
    path TEXT NOT NULL,
    opening TEXT,
    since DOUBLE PRECISION NOT NULL,
    tried BIGINT NOT NULL DEFAULT 0,
    room_id TEXT,
    done BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX filings_due ON filings (since) WHERE done = 0;
CREATE INDEX filings_by_opening ON filings (opening);

-- A fold that has begun. The operation id is for the topic room, should one be needed.
CREATE TABLE folds (
    segment TEXT PRIMARY KEY,
    topic TEXT NOT NULL,
    summary TEXT NOT NULL,
    operation TEXT NOT NULL
);

-- Redacted events. A row outlives its work, so that a write in flight cannot bring the words back.
CREATE TABLE erasures (
    event_id TEXT PRIMARY KEY,
    -- 0 waiting, 1 taken, 2 done.
    stage BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX erasures_due ON erasures (event_id) WHERE stage < 2;

-- The answers for which the recall tool quoted an archive.
CREATE TABLE recalled (
    path TEXT NOT NULL,
    message_id TEXT NOT NULL,
    session_key TEXT NOT NULL,
    PRIMARY KEY (path, message_id)
);

-- Rooms that take after another: an upgrade after the old room, a segment or topic after its home.
CREATE TABLE heirs (
    room_id TEXT NOT NULL,
    parent TEXT NOT NULL,
    is_upgrade BIGINT NOT NULL,
    -- 1 while an upgrade's threads and fold entries are still to be carried over.
    carrying BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (room_id, parent)
);
CREATE INDEX heirs_by_parent ON heirs (parent);

-- How `cornbot fold` asks a gateway on another machine for a sweep.
CREATE TABLE sweep_requests (
    id TEXT PRIMARY KEY,
    dry_run BIGINT NOT NULL,
    taken BIGINT NOT NULL DEFAULT 0,
    answer TEXT
);
