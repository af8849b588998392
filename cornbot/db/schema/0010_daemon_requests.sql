-- Work that a command such as `cornbot fold` asks the running daemon to do. It replaces
-- sweep_requests, which is no longer used.
CREATE TABLE daemon_requests (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    arguments TEXT NOT NULL,
    -- waiting, running or done.
    state TEXT NOT NULL,
    -- A JSON array of what the daemon has reported so far.
    progress TEXT NOT NULL,
    error TEXT,
    -- The daemon renews this while it works, so that the command can tell when it has died.
    updated_at DOUBLE PRECISION NOT NULL
);
