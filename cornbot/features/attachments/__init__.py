"""Pictures, files and voice messages in a conversation."""
