-- What `!speak` chose. A thread without a row follows its room.
CREATE TABLE speech_modes (
    session_key TEXT PRIMARY KEY,
    room_id TEXT NOT NULL,
    mode TEXT NOT NULL
);

-- Answers that are still to be spoken. Their text stays in the transcript alone.
CREATE TABLE speech_requests (
    message_id TEXT PRIMARY KEY,
    session_key TEXT NOT NULL,
    room_id TEXT NOT NULL,
    user_id TEXT NOT NULL,
    created_at DOUBLE PRECISION NOT NULL
);
