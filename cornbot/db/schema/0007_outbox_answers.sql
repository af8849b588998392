-- A long text waits as Markdown, and is rendered outside any transaction when its turn comes.
ALTER TABLE outbox ADD COLUMN markdown TEXT;
-- The further parts of such a text are sent in the place of the row that they came from.
ALTER TABLE outbox ADD COLUMN parent_seq BIGINT;
-- The answer that an event shows a piece of, and where in the answer's text that piece ends.
ALTER TABLE outbox ADD COLUMN answer_id TEXT;
ALTER TABLE outbox ADD COLUMN answer_end BIGINT NOT NULL DEFAULT 0;
-- Set when a user has stopped the answer before this event was sent.
ALTER TABLE outbox ADD COLUMN withdrawn BIGINT NOT NULL DEFAULT 0;
UPDATE outbox SET answer_id = message_id WHERE content IS NOT NULL;
CREATE INDEX outbox_by_answer ON outbox (answer_id) WHERE answer_id IS NOT NULL;
