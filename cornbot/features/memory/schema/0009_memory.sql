-- The messages themselves are in the index, a derived file. These tables hold what cannot be
-- derived: people's choices, and who was in a room when.

-- What !memory set. A room's row has the key of its main timeline.
CREATE TABLE memory_modes (
    session_key TEXT PRIMARY KEY,
    room_id TEXT NOT NULL,
    mode TEXT NOT NULL
);
CREATE INDEX memory_modes_by_room ON memory_modes (room_id);

-- Who wrote `!memory me off`.
CREATE TABLE memory_opt_outs (
    user_id TEXT PRIMARY KEY
);

-- Messages that stay out of memory, also once they are archived.
CREATE TABLE memory_exclusions (
    message_id TEXT PRIMARY KEY,
    room_id TEXT NOT NULL
);

-- Edits that the index has not taken in yet, and edits of archived messages, whose files keep
-- the first text.
CREATE TABLE memory_edits (
    seq {serial},
    event_id TEXT NOT NULL UNIQUE,
    target TEXT NOT NULL,
    room_id TEXT NOT NULL,
    sender TEXT NOT NULL,
    text TEXT NOT NULL
);
CREATE INDEX memory_edits_by_target ON memory_edits (target);

-- Work for the index. It waits while the event that is its cause is still in the queue.
CREATE TABLE memory_changes (
    seq {serial},
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    cause TEXT
);

-- The periods in which a user was joined. One is estimated if the bot did not see it begin.
CREATE TABLE memory_presence (
    room_id TEXT NOT NULL,
    user_id TEXT NOT NULL,
    began DOUBLE PRECISION NOT NULL,
    ended DOUBLE PRECISION,
    estimated BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX memory_presence_by_user ON memory_presence (user_id, room_id);

-- Rooms that show their history to newcomers now, but hid what was said before this time.
CREATE TABLE memory_hidden_history (
    room_id TEXT PRIMARY KEY,
    hidden_until DOUBLE PRECISION NOT NULL
);

-- When a message was said, where that is earlier than its transcript or archive shows.
CREATE TABLE memory_send_times (
    event_id TEXT PRIMARY KEY,
    room_id TEXT NOT NULL,
    sent_at DOUBLE PRECISION NOT NULL
);

-- The old messages that an answer was given, best first. It holds no text.
CREATE TABLE memory_given (
    session_key TEXT NOT NULL,
    answer TEXT NOT NULL,
    message_id TEXT NOT NULL,
    event_id TEXT,
    room_id TEXT NOT NULL,
    sender TEXT,
    place BIGINT NOT NULL,
    by_tool BIGINT NOT NULL,
    PRIMARY KEY (session_key, answer, message_id, by_tool)
);
CREATE INDEX memory_given_by_message ON memory_given (message_id);

CREATE INDEX sessions_by_update ON sessions (updated_at);
