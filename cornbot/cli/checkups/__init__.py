"""Trials of what cornbot depends on. None of them changes the bot's state."""
