"""Basic types and small mechanisms that every other package may import."""
