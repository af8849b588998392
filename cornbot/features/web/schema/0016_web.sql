-- The text of the links in a question, kept for a day so that follow-up questions can use it.
CREATE TABLE web_pages (
    session_key TEXT NOT NULL,
    question_id TEXT NOT NULL,
    -- The message that holds the link: the question, or the message that it replies to.
    link_message_id TEXT NOT NULL,
    url TEXT NOT NULL,
    room_id TEXT NOT NULL,
    user_id TEXT NOT NULL,
    text TEXT NOT NULL,
    read_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (session_key, question_id, url)
);
