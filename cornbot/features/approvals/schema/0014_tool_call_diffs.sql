-- What a call that waits for approval would change in a file, as a unified diff.
ALTER TABLE tool_calls ADD COLUMN diff TEXT;
