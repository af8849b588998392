"""A conversation beyond its turns: summaries, the vault, segments, topics and recall."""
