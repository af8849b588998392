-- Each workspace's newest generation.
CREATE TABLE workspaces (
    name TEXT PRIMARY KEY,
    generation BIGINT NOT NULL,
    state TEXT NOT NULL,
    error TEXT,
    -- The reporter's protocol version, known once a host has taken the generation up.
    protocol BIGINT,
    -- The hash of the generation's newest report, and NULL until it has reported.
    snapshot TEXT,
    -- Requests that the host read the folder again now, and how many it has served.
    scans_asked BIGINT NOT NULL DEFAULT 0,
    scans_done BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE snapshots (
    hash TEXT PRIMARY KEY,
    protocol BIGINT NOT NULL,
    resources TEXT NOT NULL
);

-- A session's generation, and its pin.
CREATE TABLE bindings (
    session_key TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    generation BIGINT NOT NULL,
    snapshot TEXT,
    -- The newer snapshot that the session has been told of, and whether a notice is owed.
    told TEXT,
    owed BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX bindings_by_snapshot ON bindings (snapshot);
CREATE INDEX bindings_owed ON bindings (owed) WHERE owed = 1;

-- Calls with side effects, each written down before it is asked about or run.
CREATE TABLE tool_calls (
    id TEXT PRIMARY KEY,
    session_key TEXT NOT NULL,
    message_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    workspace TEXT NOT NULL,
    user_id TEXT,
    tool TEXT NOT NULL,
    arguments TEXT NOT NULL,
    state TEXT NOT NULL,
    expires_at DOUBLE PRECISION,
    -- The session in which the question was posted, for as long as it looks open there.
    asked_in TEXT,
    result TEXT,
    is_error BIGINT NOT NULL DEFAULT 0,
    -- Who answered the question, and how.
    verdict TEXT,
    -- The question's origin_server_ts, once sync has brought it back.
    shown_at BIGINT,
    created_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX tool_calls_by_answer ON tool_calls (session_key, message_id);
CREATE INDEX tool_calls_asking ON tool_calls (created_at) WHERE state = 'asking';
CREATE INDEX tool_calls_shown ON tool_calls (asked_in) WHERE asked_in IS NOT NULL;

-- Tools that an operator has allowed for the rest of a session.
CREATE TABLE tool_grants (
    session_key TEXT NOT NULL,
    workspace TEXT NOT NULL,
    tool TEXT NOT NULL,
    PRIMARY KEY (session_key, workspace, tool)
);

-- Files on their way into a thread. The data is dropped once it is uploaded, or cannot be.
CREATE TABLE posts (
    id TEXT PRIMARY KEY,
    session_key TEXT NOT NULL,
    message_id TEXT NOT NULL,
    room_id TEXT NOT NULL,
    thread_root TEXT,
    name TEXT NOT NULL,
    data {blob},
    error TEXT,
    created_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX posts_by_answer ON posts (session_key, message_id);
CREATE INDEX posts_waiting ON posts (created_at) WHERE data IS NOT NULL;
