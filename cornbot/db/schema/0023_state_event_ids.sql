-- The event that set this state, so that its redaction can be applied. NULL if it is not known.
ALTER TABLE room_state ADD COLUMN event_id TEXT;
