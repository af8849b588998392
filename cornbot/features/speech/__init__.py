"""Spoken answers: `!speak`, and the voice message that follows an answer."""
