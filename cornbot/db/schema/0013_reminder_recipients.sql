-- Who is mentioned when the reminder comes, if that is not the person who set it.
ALTER TABLE reminders ADD COLUMN recipient TEXT;
