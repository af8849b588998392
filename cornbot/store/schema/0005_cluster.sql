-- What a worker needs for a run that the gateway has claimed. It goes when the run ends.
CREATE TABLE handovers (
    run_id TEXT PRIMARY KEY,
    request TEXT NOT NULL
);
