-- The webhook requests that carried an Idempotency-Key. Both columns are hashes.
CREATE TABLE webhook_requests (
    id TEXT PRIMARY KEY,
    fingerprint TEXT NOT NULL
);
