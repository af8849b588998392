"""The bot's manners."""
