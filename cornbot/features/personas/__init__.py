"""Personas: named sets of a system prompt, a model and a voice, picked with `!persona`."""
