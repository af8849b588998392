-- What a worker needs for a run that the gateway has claimed. It goes when the run ends.
CREATE TABLE handovers (
    run_id TEXT PRIMARY KEY,
    request TEXT NOT NULL,
    -- The instructions and tools that only the gateway can give.
    loan TEXT NOT NULL
);

-- A worker's calls of those tools.
CREATE TABLE loan_calls (
    id TEXT PRIMARY KEY,
    run_id TEXT NOT NULL,
    call TEXT NOT NULL,
    result TEXT
);
