-- When a fold began. That limits how long it waits for someone who cannot be invited.
ALTER TABLE folds ADD COLUMN begun_at DOUBLE PRECISION NOT NULL DEFAULT 0;
