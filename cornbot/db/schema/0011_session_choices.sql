-- The persona that was picked with !persona.
ALTER TABLE sessions ADD COLUMN persona TEXT;
-- Who made each choice. In a locked room, only an operator's choices count.
ALTER TABLE sessions ADD COLUMN persona_set_by TEXT;
ALTER TABLE sessions ADD COLUMN model_set_by TEXT;
ALTER TABLE sessions ADD COLUMN prompt_set_by TEXT;
