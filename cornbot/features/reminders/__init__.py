"""Reminders, which the bot posts, and scheduled prompts, which the model answers."""
