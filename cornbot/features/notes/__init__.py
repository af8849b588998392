"""Personal notes, which the model is given where their owner is alone with the bot."""
