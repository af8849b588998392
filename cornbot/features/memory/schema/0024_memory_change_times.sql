-- When a message last gained new text: by an edit, or because its turn went on after its first
-- part was stored. Someone who was away at that time has not seen the text.
CREATE TABLE memory_change_times (
    message_id TEXT NOT NULL,
    room_id TEXT NOT NULL,
    changed_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (message_id, room_id)
);
