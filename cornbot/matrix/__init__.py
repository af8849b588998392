"""Everything that speaks Matrix."""
