"""Memory: a new thread knows what was said in old ones."""
