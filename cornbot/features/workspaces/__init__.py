"""Folders that give rooms instructions, skills and tools."""
