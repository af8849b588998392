"""A private homeserver, a local model, the bot, and a chat with it."""
