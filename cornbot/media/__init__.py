"""Decode pictures, documents and sound, within limits of time and memory.

The `*_decoder` modules run only in child processes. `decoding` and `transcription` start them.
"""
