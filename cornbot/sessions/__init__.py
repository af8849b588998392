"""What a session gives its model: the history, and the choice of model and prompt."""
