-- The whole text of attachments that were too long for the model's context.
CREATE TABLE documents (
    event_id TEXT PRIMARY KEY,
    room_id TEXT NOT NULL,
    sender TEXT NOT NULL,
    name TEXT NOT NULL,
    chars BIGINT NOT NULL,
    created_at DOUBLE PRECISION NOT NULL,
    text TEXT NOT NULL
);
CREATE INDEX documents_by_room ON documents (room_id, created_at);

-- The answers that read from a document. Their stored tool results repeat its text.
CREATE TABLE document_reads (
    event_id TEXT NOT NULL,
    message_id TEXT NOT NULL,
    session_key TEXT NOT NULL,
    PRIMARY KEY (event_id, message_id, session_key)
);
