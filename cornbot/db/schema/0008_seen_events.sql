-- The timeline events that have been taken in. Nothing older than a boundary is new.
CREATE TABLE seen_events (
    event_id TEXT PRIMARY KEY,
    room_id TEXT NOT NULL,
    boundary BIGINT NOT NULL,
    seen_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX seen_events_by_age ON seen_events (boundary, seen_at);

-- Earlier versions kept no such list. They read each room in order, so every event that one of
-- them took from /sync is a boundary.
INSERT INTO seen_events
SELECT event_id, MIN(room_id), 1, MIN(created_at) FROM (
    SELECT a.question AS event_id, s.room_id, a.created_at
        FROM answers a JOIN sessions s ON s.key = a.session_key
    UNION ALL SELECT m.event_id, s.room_id, m.created_at
        FROM messages m JOIN sessions s ON s.key = m.session_key
        WHERE m.role = 'user' AND m.position > 0
    UNION ALL SELECT q.event_id, s.room_id, q.created_at
        FROM queue q JOIN sessions s ON s.key = q.session_key
    UNION ALL SELECT event_id, room_id, received_at FROM inbox WHERE kind = 'event'
) AS handled WHERE event_id LIKE '$%' AND room_id IS NOT NULL GROUP BY event_id;

-- The bot's own events and the edits are no boundaries, since it may have known them before
-- /sync reached them.
INSERT INTO seen_events
SELECT event_id, room_id, 0, created_at FROM outbox WHERE event_id IS NOT NULL
ON CONFLICT DO NOTHING;
INSERT INTO seen_events
SELECT event_id, '', 0, (SELECT COALESCE(MAX(updated_at), 0) FROM sessions) FROM edits WHERE 1 = 1
ON CONFLICT DO NOTHING;

-- A room's part of a /sync answer, while it or an earlier one waits for missing events.
CREATE TABLE held_updates (
    seq {serial},
    room_id TEXT NOT NULL,
    body TEXT NOT NULL,
    held_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX held_updates_by_room ON held_updates (room_id, seq);

-- What must be read again later: a gap, or with an empty `gap` the room's state.
CREATE TABLE rechecks (
    room_id TEXT NOT NULL,
    gap TEXT NOT NULL,
    body TEXT NOT NULL,
    due_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (room_id, gap)
);

-- Earlier versions may have stored state that lost against a concurrent change.
INSERT INTO rechecks
SELECT r.room_id, '', '{}', 0 FROM rooms r JOIN room_state s ON s.room_id = r.room_id
WHERE r.membership = 'join' AND s.type = 'm.room.encryption' AND s.state_key = '';
