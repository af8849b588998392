"""Edits, redactions and /retry, applied between turns so that no turn can undo them."""
