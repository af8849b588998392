"""Summaries that stand in for the older turns of a long conversation."""
