"""Notes that the model is always given: a person's own, and those of a room."""
