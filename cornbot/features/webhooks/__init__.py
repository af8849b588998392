"""An HTTP route through which programs post into a room, or ask the model there."""
