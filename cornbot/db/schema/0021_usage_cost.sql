-- In billionths of a US dollar, so that sums are exact.
ALTER TABLE usage ADD COLUMN cost BIGINT NOT NULL DEFAULT 0;
-- How many of the row's tokens `cost` covers. The price of the others is unknown.
ALTER TABLE usage ADD COLUMN priced_tokens BIGINT NOT NULL DEFAULT 0;
