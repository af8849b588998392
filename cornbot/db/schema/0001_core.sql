CREATE TABLE named_values (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

CREATE TABLE sessions (
    key TEXT PRIMARY KEY,
    room_id TEXT,
    thread_root TEXT,
    conversation_id TEXT NOT NULL,
    version BIGINT NOT NULL DEFAULT 0,
    -- The claim.
    active_run TEXT,
    epoch BIGINT NOT NULL DEFAULT 0,
    lease_until DOUBLE PRECISION NOT NULL DEFAULT 0,
    model TEXT,
    system_prompt TEXT,
    workspace TEXT,
    -- Backfill reads what came before the anchor, the first event that arrived live.
    filled BIGINT NOT NULL DEFAULT 0,
    anchor_event TEXT,
    anchor_ts BIGINT,
    -- Whether the bot has been asked here, and who writes here: one user id, or * for several.
    engaged BIGINT NOT NULL DEFAULT 0,
    speaker TEXT,
    seeding TEXT NOT NULL DEFAULT 'open',
    seed_after DOUBLE PRECISION NOT NULL DEFAULT 0,
    framing TEXT,
    summary TEXT,
    summary_position BIGINT,
    created_at DOUBLE PRECISION NOT NULL,
    updated_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX sessions_by_room ON sessions (room_id, updated_at);
CREATE INDEX sessions_to_fill ON sessions (updated_at) WHERE filled = 0 AND anchor_event IS NULL;
CREATE INDEX sessions_claimed ON sessions (lease_until) WHERE active_run IS NOT NULL;

-- The transcript. A position is NULL while the message is pending, and below 1 if backfilled.
CREATE TABLE messages (
    session_key TEXT NOT NULL,
    id TEXT NOT NULL,
    position BIGINT,
    role TEXT NOT NULL,
    text TEXT NOT NULL,
    sender TEXT,
    sender_name TEXT,
    event_id TEXT,
    quote TEXT,
    quote_event TEXT,
    created_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (session_key, id)
);
CREATE INDEX messages_in_order ON messages (session_key, position);
CREATE INDEX messages_by_event ON messages (event_id);
CREATE INDEX messages_by_quote ON messages (quote_event) WHERE quote_event IS NOT NULL;
CREATE INDEX messages_pending ON messages (created_at) WHERE position IS NULL;

CREATE TABLE images (
    session_key TEXT NOT NULL,
    message_id TEXT NOT NULL,
    number BIGINT NOT NULL,
    media_type TEXT NOT NULL,
    data {blob} NOT NULL,
    PRIMARY KEY (session_key, message_id, number)
);

-- The durable messages behind an answer.
CREATE TABLE records (
    seq {serial},
    session_key TEXT NOT NULL,
    message_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    chunk_index BIGINT NOT NULL,
    event_type TEXT NOT NULL,
    payload TEXT NOT NULL,
    protocol BIGINT,
    conversational BIGINT,
    UNIQUE (run_id, chunk_index)
);
CREATE INDEX records_by_message ON records (session_key, message_id, seq);

CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    session_key TEXT NOT NULL,
    message_id TEXT NOT NULL,
    user_id TEXT,
    status TEXT NOT NULL,
    model TEXT,
    output TEXT NOT NULL DEFAULT '',
    error TEXT,
    usage TEXT NOT NULL DEFAULT '{}',
    timings TEXT NOT NULL DEFAULT '{}',
    created_at DOUBLE PRECISION NOT NULL,
    ended_at DOUBLE PRECISION
);
CREATE INDEX runs_by_session ON runs (session_key, created_at);
CREATE INDEX runs_by_end ON runs (ended_at);

CREATE TABLE chunks (
    run_id TEXT NOT NULL,
    chunk_index BIGINT NOT NULL,
    event_type TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (run_id, chunk_index)
);

-- Tokens by UTC day. An empty user or room stands for the HTTP API, or for the bot's own work.
CREATE TABLE usage (
    day TEXT NOT NULL,
    user_id TEXT NOT NULL,
    room_id TEXT NOT NULL,
    model TEXT NOT NULL,
    turns BIGINT NOT NULL,
    prompt_tokens BIGINT NOT NULL,
    completion_tokens BIGINT NOT NULL,
    PRIMARY KEY (day, user_id, room_id, model)
);

-- What /sync delivered and nothing has acted on yet.
CREATE TABLE inbox (
    seq {serial},
    kind TEXT NOT NULL,
    room_id TEXT NOT NULL,
    event_id TEXT,
    body TEXT NOT NULL,
    received_at DOUBLE PRECISION NOT NULL,
    -- 1 while an event waits for its key, 2 once its sender has been told.
    parked BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX inbox_in_order ON inbox (parked, seq);

CREATE TABLE rooms (
    room_id TEXT PRIMARY KEY,
    membership TEXT NOT NULL,
    inviter TEXT,
    listen TEXT,
    stream BIGINT
);

CREATE TABLE room_state (
    room_id TEXT NOT NULL,
    type TEXT NOT NULL,
    state_key TEXT NOT NULL,
    sender TEXT NOT NULL,
    content TEXT NOT NULL,
    membership TEXT,
    PRIMARY KEY (room_id, type, state_key)
);
CREATE INDEX room_state_by_key ON room_state (type, state_key);

-- Routed events that wait for their session. A lane is worked through in order.
CREATE TABLE queue (
    seq {serial},
    lane TEXT NOT NULL,
    session_key TEXT NOT NULL,
    event_id TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    sender TEXT NOT NULL,
    sender_name TEXT,
    text TEXT NOT NULL,
    details TEXT NOT NULL,
    reply_id TEXT,
    created_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX queue_in_order ON queue (lane, seq);
CREATE INDEX queue_by_session ON queue (session_key);

-- An answer that is owed. It outlives runs, and goes when its final text is in the outbox.
-- Its id is also the id of the answer in the transcript.
CREATE TABLE replies (
    id TEXT PRIMARY KEY,
    session_key TEXT NOT NULL UNIQUE,
    inputs TEXT NOT NULL,
    slot TEXT NOT NULL,
    -- How many characters of the answer stand in earlier events, ahead of tool work.
    sealed BIGINT NOT NULL DEFAULT 0,
    stopped TEXT,
    created_at DOUBLE PRECISION NOT NULL
);

-- Which reply dealt with which event. It holds no text, and outlives /clear.
CREATE TABLE answers (
    question TEXT NOT NULL,
    reply_id TEXT NOT NULL,
    session_key TEXT NOT NULL,
    slot TEXT NOT NULL,
    created_at DOUBLE PRECISION NOT NULL,
    -- Set where the question was left out of the transcript, so that its author can edit it back in.
    refused_author TEXT,
    PRIMARY KEY (question, reply_id)
);
CREATE INDEX answers_by_session ON answers (session_key, created_at);
CREATE INDEX answers_by_reply ON answers (session_key, reply_id);

-- Recent events that would give a thread nothing to start with, such as notices.
CREATE TABLE blank_roots (
    event_id TEXT PRIMARY KEY,
    own BIGINT NOT NULL,
    created_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX blank_roots_by_age ON blank_roots (created_at);

-- Which message an edit changed, for when the edit itself is redacted.
CREATE TABLE edits (
    event_id TEXT PRIMARY KEY,
    target TEXT NOT NULL
);

-- The first event sent for a slot is a message, and each later one is an edit of it.
-- Content is dropped once an event is sent. The row stays, to tie the slot to the event.
CREATE TABLE outbox (
    seq {serial},
    txn_id TEXT NOT NULL UNIQUE,
    slot TEXT NOT NULL,
    lane TEXT NOT NULL,
    room_id TEXT NOT NULL,
    type TEXT NOT NULL,
    content TEXT,
    draft BIGINT NOT NULL DEFAULT 0,
    message_id TEXT,
    event_id TEXT,
    is_edit BIGINT NOT NULL DEFAULT 0,
    created_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX outbox_unsent ON outbox (lane, seq) WHERE content IS NOT NULL;
CREATE INDEX outbox_by_event ON outbox (event_id);
CREATE INDEX outbox_by_slot ON outbox (slot);
CREATE INDEX outbox_edits ON outbox (created_at) WHERE is_edit = 1;
