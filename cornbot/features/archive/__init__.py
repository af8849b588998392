"""What happens to a conversation when it ends: the vault, segments, folds and rehydration."""
