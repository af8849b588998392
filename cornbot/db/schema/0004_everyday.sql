CREATE TABLE people (
    user_id TEXT PRIMARY KEY,
    time_zone TEXT NOT NULL
);

CREATE TABLE notes (
    seq {serial},
    user_id TEXT NOT NULL,
    event_id TEXT NOT NULL UNIQUE,
    text TEXT NOT NULL
);
CREATE INDEX notes_by_user ON notes (user_id, seq);

-- One that has ended keeps its row, without time or text, so that a repeated call adds nothing.
CREATE TABLE reminders (
    number {serial},
    call_id TEXT NOT NULL UNIQUE,
    -- The answer in which it was set.
    message_id TEXT NOT NULL,
    user_id TEXT NOT NULL,
    room_id TEXT NOT NULL,
    thread_root TEXT,
    text TEXT NOT NULL,
    is_prompt BIGINT NOT NULL,
    cron TEXT,
    time_zone TEXT NOT NULL,
    due DOUBLE PRECISION
);
CREATE INDEX reminders_by_due ON reminders (due) WHERE due IS NOT NULL;
CREATE INDEX reminders_by_user ON reminders (user_id) WHERE due IS NOT NULL;

-- The messages that asked for a reminder, so that redacting one finds it.
CREATE TABLE reminder_sources (
    event_id TEXT NOT NULL,
    number BIGINT NOT NULL,
    session_key TEXT NOT NULL,
    PRIMARY KEY (event_id, number)
);

-- The messages that repeat a reminder's text.
CREATE TABLE reminder_copies (
    number BIGINT NOT NULL,
    message_id TEXT NOT NULL,
    PRIMARY KEY (number, message_id)
);

-- The /system command that gave a session its prompt.
CREATE TABLE prompt_sources (
    session_key TEXT PRIMARY KEY,
    event_id TEXT NOT NULL
);
CREATE INDEX prompt_sources_by_event ON prompt_sources (event_id);
