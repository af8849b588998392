-- The id is that of the event which saved the note, or is derived from the answer that did.
CREATE TABLE room_notes (
    seq {serial},
    id TEXT NOT NULL UNIQUE,
    room_id TEXT NOT NULL,
    user_id TEXT NOT NULL,
    text TEXT NOT NULL
);
CREATE INDEX room_notes_by_room ON room_notes (room_id, seq);

-- Notes that the model wants to save, until the asker confirms or declines.
CREATE TABLE note_proposals (
    id TEXT PRIMARY KEY,
    session_key TEXT NOT NULL,
    room_id TEXT NOT NULL,
    user_id TEXT NOT NULL,
    text TEXT NOT NULL,
    is_personal BIGINT NOT NULL,
    -- 1 until the asker writes something else. Only so long does a bare "yes" answer it.
    is_latest BIGINT NOT NULL DEFAULT 1,
    created_at DOUBLE PRECISION NOT NULL
);

-- The answer in which the model saved or proposed a note, and the questions that it answered.
CREATE TABLE note_origins (
    origin TEXT NOT NULL,
    note_id TEXT NOT NULL,
    PRIMARY KEY (origin, note_id)
);
