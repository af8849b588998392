-- JSON that is merged into the event's content, such as a voice message's duration and waveform.
ALTER TABLE posts ADD COLUMN extra_content TEXT NOT NULL DEFAULT '{}';
-- The command that the file answers.
ALTER TABLE posts ADD COLUMN answers_event TEXT;
