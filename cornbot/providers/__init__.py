"""The built-in ways to reach a model."""
