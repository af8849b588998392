"""What becomes of a conversation after it ends."""
