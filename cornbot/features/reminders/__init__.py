"""Reminders and recurring prompts."""
