"""Export one person's data, erase a person or a room, and delete messages that are too old."""
